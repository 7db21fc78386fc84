/** The record log's leaves. Each commits to one interval's records, and looks the same however many there were. */
import { openCheckpoint, type Proof, parseProof, type SignedCheckpoint } from './checkpoint.ts';
import { HASH_BYTES, leafHash, nodeHash, sha256, verifyInclusion } from './merkle.ts';
import { fromBase64, malformedLog } from './note.ts';

/** How far a record's date may lie from its interval, for clocks that differ and a store that is slow. */
export const LOG_SLACK_MS = 60_000;
export const MAX_INTERVAL_MS = 3_600_000;
const DEPTH = 32;

/** Times are Unix milliseconds. */
export interface Interval {
  readonly start: number;
  readonly end: number;
  /** Until when the operator undertakes to export these records. */
  readonly expires: number;
  /** A salted hash of their number, by which an auditor tells a missing record from a changed one. */
  readonly countHash: Buffer;
  readonly root: Buffer;
}

export const formatInterval = ({ start, end, expires, countHash, root }: Interval): string =>
  `records/v1 ${start} ${end} ${expires} ${countHash.toString('base64')} ${root.toString('base64')}\n`;

export function parseInterval(entry: string): Interval {
  const [, start, end, expires, countHash = '', root = ''] =
    /^records\/v1 (\d{1,15}) (\d{1,15}) (\d{1,15}) (\S{44}) (\S{44})\n$/.exec(entry) ?? [];
  if (!(Number(start) < Number(end))) throw malformedLog('A leaf of the record log is malformed.');
  const hashes = { countHash: fromBase64(countHash, HASH_BYTES), root: fromBase64(root, HASH_BYTES) };
  return { start: Number(start), end: Number(end), expires: Number(expires), ...hashes };
}

/** Leaves and nodes begin with 0 and 1, so none of these can be opened as either. */
const Use = { recordSalt: 2, filler: 3, count: 4 } as const;

function derive(use: number, salt: Uint8Array, number: number): Buffer {
  const input = Buffer.alloc(1 + HASH_BYTES + 4, use);
  input.set(salt, 1);
  input.writeUInt32BE(number, 1 + HASH_BYTES);
  return sha256(input);
}

export const countHashOf = (salt: Uint8Array, count: number): Buffer => derive(Use.count, salt, count);

const pair = (a: Buffer, b: Buffer): Buffer => (a.compare(b) <= 0 ? nodeHash(a, b) : nodeHash(b, a));

/** A record's salt, and its siblings from the bottom up. */
export type RecordPath = readonly Buffer[];

/**
 * The tree over one interval's records. Its depth is fixed, a missing sibling is a salted filler, and pairs are sorted.
 * So one record's path is 33 random-looking hashes, which show its caller neither the count nor the record's place.
 */
export class IntervalTree {
  count = 0;
  readonly #salt: Uint8Array;
  /** For each height, a node that waits for its right sibling. */
  readonly #waiting: (Buffer | undefined)[] = [];
  readonly #path: Buffer[] = [];
  /** The highest node so far above the record whose path is wanted. */
  #followed: Buffer | undefined;

  constructor(salt: Uint8Array) {
    this.#salt = salt;
  }

  /** `follow`, for at most one record, has `finish` return its path. */
  push(digest: Uint8Array, follow = false): void {
    const salt = derive(Use.recordSalt, this.#salt, this.count++);
    let node = leafHash(Buffer.concat([salt, digest]));
    if (follow) [this.#followed, this.#path[0]] = [node, salt];
    let height = 0;
    for (; this.#waiting[height]; height++) {
      node = this.#join(this.#waiting[height] as Buffer, node);
      this.#waiting[height] = undefined;
    }
    this.#waiting[height] = node;
  }

  /** Call it once. */
  finish(): Pick<Interval, 'countHash' | 'root'> & { path: RecordPath } {
    let node: Buffer | undefined;
    for (let height = 0; height < DEPTH; height++) {
      const [left, right] = [this.#waiting[height], node].filter((each) => each !== undefined);
      if (left) node = this.#join(left, right ?? derive(Use.filler, this.#salt, height));
    }
    const root = node ?? derive(Use.filler, this.#salt, DEPTH);
    return { countHash: countHashOf(this.#salt, this.count), root, path: this.#path };
  }

  #join(a: Buffer, b: Buffer): Buffer {
    const parent = pair(a, b);
    if (this.#followed === a || this.#followed === b) {
      this.#path.push(this.#followed === a ? b : a);
      this.#followed = parent;
    }
    return parent;
  }
}

/** The `extra` of a record's proof. */
export const recordExtra = (path: RecordPath, entry: string): Proof['extra'] =>
  Buffer.concat([...path, Buffer.from(entry)]);

/** Checks that the record with this digest is in a record log. Whose log, and who witnessed it, is the caller's question. */
export function verifyRecordProof(
  digest: Uint8Array,
  text: string,
): { interval: Interval; checkpoint: SignedCheckpoint } {
  const { extra = Buffer.alloc(0), index, path, checkpoint: signed } = parseProof(text);
  const checkpoint = openCheckpoint(signed);
  const entry = extra.subarray((DEPTH + 1) * HASH_BYTES);
  const interval = parseInterval(entry.toString());
  let node = leafHash(Buffer.concat([extra.subarray(0, HASH_BYTES), digest]));
  for (let at = 1; at <= DEPTH; at++) node = pair(node, extra.subarray(at * HASH_BYTES, (at + 1) * HASH_BYTES));
  const logged = checkpoint.kind === 'records' && verifyInclusion(leafHash(entry), index, path, checkpoint);
  if (!logged || !node.equals(interval.root)) throw malformedLog('The proof is not for this record and checkpoint.');
  return { interval, checkpoint };
}
