/** c2sp.org/signed-note, with Ed25519 signatures and the timestamped ones of c2sp.org/tlog-cosignature. */
import { createPublicKey, verify } from 'node:crypto';
import { TacetError } from '../errors/index.ts';
import { sha256 } from './merkle.ts';

export const KeyType = { log: 1, witness: 4 } as const;
type KeyTypeByte = (typeof KeyType)[keyof typeof KeyType];

const MAX_SIGNATURES = 100;
const NAME = /^[^\s+]+$/u;

export interface NoteKey {
  readonly name: string;
  readonly type: KeyTypeByte;
  readonly publicKey: Buffer;
  readonly id: Buffer;
}

export interface Note {
  /** With its last line feed. */
  readonly text: string;
  /** `bytes` starts with the key's id. */
  readonly signatures: readonly { readonly name: string; readonly bytes: Buffer }[];
}

export const malformedLog = (message: string): TacetError => new TacetError('LOG_INVALID', message);

/** Node's own decoder skips what it does not understand, which would give one value many spellings. */
export function fromBase64(text: string, length?: number): Buffer {
  const bytes = Buffer.from(text, 'base64');
  if (bytes.toString('base64') === text && bytes.length === (length ?? bytes.length)) return bytes;
  throw malformedLog(`A value is not ${length ? `${length} bytes in ` : ''}base64.`);
}

export function noteKey(name: string, type: KeyTypeByte, publicKey: Buffer): NoteKey {
  const id = sha256(Buffer.from(`${name}\n`), Uint8Array.of(type), publicKey).subarray(0, 4);
  return { name, type, publicKey, id };
}

export const formatKey = ({ name, id, type, publicKey }: NoteKey): string =>
  `${name}+${id.toString('hex')}+${Buffer.from([type, ...publicKey]).toString('base64')}`;

/** Reads a verifier key. Returns nothing unless it is a whole Ed25519 key of this type. */
export function parseKey(text: string, type: KeyTypeByte): NoteKey | undefined {
  const [, name, encoded = ''] = /^([^\s+]+)\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})$/u.exec(text) ?? [];
  const key = name === undefined ? undefined : noteKey(name, type, Buffer.from(encoded, 'base64').subarray(1));
  return key && formatKey(key) === text ? key : undefined;
}

export function parseNote(note: string): Note {
  const split = note.lastIndexOf('\n\n');
  // biome-ignore lint/suspicious/noControlCharactersInRegex: the format forbids exactly these
  if (split < 0 || !note.endsWith('\n') || /[\x00-\x09\x0b-\x1f]/.test(note)) {
    throw malformedLog('It is not a signed note: text, an empty line, and lines of signatures.');
  }
  const lines = note.slice(split + 2, -1).split('\n');
  if (lines.length > MAX_SIGNATURES) throw malformedLog(`The note has over ${MAX_SIGNATURES} signatures.`);
  const signatures = lines.map((line) => {
    const [dash, name = '', encoded = '', ...rest] = line.split(' ');
    if (dash !== '—' || !NAME.test(name) || encoded.length < 8 || rest.length > 0) {
      throw malformedLog('A line of the note is not a signature.');
    }
    return { name, bytes: fromBase64(encoded) };
  });
  return { text: note.slice(0, split + 1), signatures };
}

export const signatureLine = ({ name, id }: NoteKey, signature: Uint8Array): string =>
  `— ${name} ${Buffer.concat([id, signature]).toString('base64')}\n`;

export const cosignedText = (text: string, seconds: number | bigint): string =>
  `cosignature/v1\ntime ${seconds}\n${text}`;

export interface Signed {
  readonly line: string;
  /** When a witness signed, in Unix milliseconds. A log's own signature has no time, and gives 0. */
  readonly time: number;
}

/** The note's signature by this key, if it has one. Throws if one that names the key does not verify. */
export function signatureBy({ text, signatures }: Note, key: NoteKey): Signed | undefined {
  const own = signatures.filter(({ name, bytes }) => name === key.name && key.id.equals(bytes.subarray(0, 4)));
  const jwk = { kty: 'OKP', crv: 'Ed25519', x: key.publicKey.toString('base64url') };
  const timed = key.type === KeyType.witness;
  return own.map(({ bytes }) => {
    const whole = bytes.length === (timed ? 76 : 68);
    const seconds = timed && whole ? bytes.readBigUInt64BE(4) : 0n;
    const message = Buffer.from(timed ? cosignedText(text, seconds) : text);
    if (!whole || !verify(null, message, createPublicKey({ format: 'jwk', key: jwk }), bytes.subarray(-64))) {
      throw malformedLog(`The signature of ${key.name} does not verify.`);
    }
    return { line: signatureLine(key, bytes.subarray(4)), time: Number(seconds) * 1000 };
  })[0];
}

const MAX_WITNESSES = 16;

/** Any two majorities of the same witnesses share one, and that one has seen a single history. */
export const quorumOf = (witnesses: readonly unknown[]): number => Math.floor(witnesses.length / 2) + 1;

/** Reads witnesses' verifier keys, each once. */
export function parseWitnesses(texts: readonly string[]): NoteKey[] {
  const keys = [...new Set(texts.map((text) => text.trim()))].map((text) => parseKey(text, KeyType.witness));
  const refuse = (fault: string): TacetError => new TacetError('CONFIG_ERROR', fault);
  if (!keys.every((key) => key !== undefined)) {
    const advice = texts.some((text) => /@https?:/.test(text)) ? 'Leave out the @URL here' : 'Copy it from the witness';
    throw refuse(`A witness's key is not a whole Ed25519 cosignature key, NAME+ID+BASE64. ${advice}.`);
  }
  if (keys.length > MAX_WITNESSES) throw refuse(`Name at most ${MAX_WITNESSES} witnesses.`);
  if (new Set(keys.map(({ publicKey }) => publicKey.toString('hex'))).size < keys.length) {
    throw refuse('Two witnesses have the same public key, so one party would count twice.');
  }
  return keys;
}
