/** c2sp.org/tlog-checkpoint, and the two formats that end in one: tlog-proof, and tlog-witness's request. */
import { HASH_BYTES, sha256, type TreeHead } from './merkle.ts';
import { fromBase64, malformedLog, type Note, type NoteKey, parseNote, quorumOf, signatureBy } from './note.ts';
import { type LogName, logKey, parseOrigin } from './origin.ts';

export interface Checkpoint extends TreeHead, Note {
  readonly origin: string;
}

export function parseCount(text: string): number {
  if (/^(0|[1-9]\d*)$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw malformedLog('A size or index is not a whole number below 2^53.');
}

export const checkpointText = (origin: string, { size, root }: TreeHead): string =>
  `${origin}\n${size}\n${root.toString('base64')}\n`;

/** Checks no signature. */
export function parseCheckpoint(signed: string): Checkpoint {
  const note = parseNote(signed);
  const lines = note.text.slice(0, -1).split('\n');
  const [origin = '', size = '', root = ''] = lines;
  if (lines.length < 3 || lines.includes('')) throw malformedLog('The note is not a checkpoint.');
  return { ...note, origin, size: parseCount(size), root: fromBase64(root, HASH_BYTES) };
}

export type SignedCheckpoint = Checkpoint & LogName;

/** A checkpoint of one of tacet's logs, signed by the key that its origin names. */
export function openCheckpoint(signed: string): SignedCheckpoint {
  const checkpoint = parseCheckpoint(signed);
  const name = parseOrigin(checkpoint.origin);
  if (!signatureBy(checkpoint, logKey(name))) throw malformedLog('The checkpoint is not signed by its log.');
  return { ...checkpoint, ...name };
}

/** By when a majority of these witnesses had cosigned, in Unix milliseconds. Nothing if too few have. */
export function witnessedAt(checkpoint: Checkpoint, witnesses: readonly NoteKey[]): number | undefined {
  const times = witnesses.flatMap((key) => signatureBy(checkpoint, key)?.time ?? []);
  return times.sort((a, b) => a - b)[quorumOf(witnesses) - 1];
}

/** What is stamped or anchored. It leaves the signatures out, so more of them can be added later. */
export const checkpointDigest = ({ text }: Checkpoint): Buffer => sha256(Buffer.from(text));

const hashLines = (hashes: readonly Buffer[]): string => hashes.map((hash) => `${hash.toString('base64')}\n`).join('');

export const addCheckpointBody = (old: number, proof: readonly Buffer[], checkpoint: string): string =>
  `old ${old}\n${hashLines(proof)}\n${checkpoint}`;

const PROOF_HEADER = 'c2sp.org/tlog-proof@v1';

export interface Proof {
  /** No signature covers it. */
  readonly extra?: Buffer | undefined;
  readonly index: number;
  readonly path: readonly Buffer[];
  readonly checkpoint: string;
}

export function formatProof({ extra, index, path, checkpoint }: Proof): string {
  const extraLine = extra ? `extra ${extra.toString('base64')}\n` : '';
  return `${PROOF_HEADER}\n${extraLine}index ${index}\n${hashLines(path)}\n${checkpoint}`;
}

export function parseProof(text: string): Proof {
  const split = text.indexOf('\n\n');
  const [header, ...lines] = text.slice(0, Math.max(0, split)).split('\n');
  const extra = lines[0]?.startsWith('extra ') ? fromBase64((lines.shift() as string).slice(6)) : undefined;
  const [index = '', ...path] = lines;
  if (header !== PROOF_HEADER || !index.startsWith('index ')) throw malformedLog(`It is not a ${PROOF_HEADER} proof.`);
  return {
    extra,
    index: parseCount(index.slice(6)),
    path: path.map((line) => fromBase64(line, HASH_BYTES)),
    checkpoint: text.slice(split + 2),
  };
}
