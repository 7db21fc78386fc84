/**
 * How frames sit inside OHTTP. Cells and runs are well-formed Binary HTTP (RFC 9292) in one fixed spelling,
 * addressed to the authority `_`, which no agent can have.
 */
import { concat, equalBytes, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { AeadId, KemId } from '../hpke/algorithms.ts';
import { requestOverhead, responseOverhead } from '../ohttp/encapsulation.ts';

export type Direction = 'up' | 'down';

const CONTROL_DATA = utf8('\x04POST\x05https\x01_\x01/');
const STATUS_200 = Uint8Array.of(0x40, 0xc8);
const head = (framing: number, control: Uint8Array): Uint8Array =>
  concat([Uint8Array.of(framing), control, Uint8Array.of(0)]);

const CELL_HEAD = { up: head(0, CONTROL_DATA), down: head(1, STATUS_200) };
const RUN_HEAD = { up: head(2, CONTROL_DATA), down: head(3, STATUS_200) };

function writeLength(bytes: Uint8Array, at: number, length: number): void {
  bytes[at] = 0x40 | (length >> 8);
  bytes[at + 1] = length & 0xff;
}

/** Reads a frame behind its length, which is always a two-byte varint. */
function readFrame(bytes: Uint8Array, at: number): Uint8Array {
  const first = bytes[at] ?? 0;
  const end = at + 2 + (((first & 0x3f) << 8) | (bytes[at + 1] ?? 0));
  if (first >> 6 !== 1 || end > bytes.length) throw new TacetError('MALFORMED', "The frame's length is malformed.");
  return bytes.subarray(at + 2, end);
}

const startsWith = (bytes: Uint8Array, prefix: Uint8Array): boolean =>
  equalBytes(bytes.subarray(0, prefix.length), prefix);

/** The longest frame that an encapsulated cell of this size holds, under a key with this KEM. */
export function cellCapacity(direction: Direction, cellBytes: number, kemId: number = KemId.x25519): number {
  // Coming down, there is room for the longer response nonce, whichever AEAD the client chose.
  const sealing = direction === 'up' ? requestOverhead(kemId) : responseOverhead(AeadId.chaCha20Poly1305);
  return cellBytes - sealing - CELL_HEAD[direction].length - 3;
}

/** A cell's plaintext, padded with zeros to `length`. */
export function encodeCell(direction: Direction, frame: Uint8Array, length: number): Uint8Array {
  const start = CELL_HEAD[direction];
  if (start.length + frame.length + 3 > length) throw new RangeError('The frame does not fit its cell.');
  // From Node's pool: a buffer of its own would cost more than encrypting it.
  const cell = Buffer.allocUnsafe(length).fill(0);
  cell.set(start);
  writeLength(cell, start.length, frame.length);
  cell.set(frame, start.length + 2);
  return cell;
}

export function isCell(direction: Direction, plaintext: Uint8Array): boolean {
  return startsWith(plaintext, CELL_HEAD[direction]);
}

export function decodeCell(direction: Direction, plaintext: Uint8Array): Uint8Array {
  if (!isCell(direction, plaintext)) throw new TacetError('MALFORMED', 'The message is not a cell.');
  return readFrame(plaintext, CELL_HEAD[direction].length);
}

/** The plaintext of every chunk of a run but the final one. */
export const RUN_CHUNK_BYTES = 4096;
/** The longest frame in a run, either way. */
export const RUN_CAPACITY = RUN_CHUNK_BYTES - RUN_HEAD.up.length - 4;
/** The final chunk: the end of the content, and no trailers. */
export const RUN_END: Uint8Array = Uint8Array.of(0, 0);
/** The most chunks in a run's request, and in one burst of its reply. */
export const RUN_BURST = { up: 1024, down: 256 } as const;

/** One chunk of a run: one piece of content, holding one frame and its padding. */
export function encodeRunChunk(direction: Direction, frame: Uint8Array, first: boolean): Uint8Array {
  if (frame.length > RUN_CAPACITY) throw new RangeError('The frame does not fit its chunk.');
  const chunk = new Uint8Array(RUN_CHUNK_BYTES);
  const at = first ? RUN_HEAD[direction].length : 0;
  if (first) chunk.set(RUN_HEAD[direction]);
  writeLength(chunk, at, RUN_CHUNK_BYTES - at - 2);
  writeLength(chunk, at + 2, frame.length);
  chunk.set(frame, at + 4);
  return chunk;
}

export function isRun(direction: Direction, firstChunk: Uint8Array): boolean {
  return startsWith(firstChunk, RUN_HEAD[direction]);
}

export function decodeRunChunk(direction: Direction, chunk: Uint8Array, first: boolean): Uint8Array {
  if (chunk.length !== RUN_CHUNK_BYTES || (first && !isRun(direction, chunk))) {
    throw new TacetError('MALFORMED', `A run's chunks must hold ${RUN_CHUNK_BYTES} bytes each.`);
  }
  return readFrame(readFrame(chunk, first ? RUN_HEAD[direction].length : 0), 0);
}

/** A burst is padded to a power of two, so it shows a size only roughly. */
export function paddedBurst(count: number): number {
  return count <= 1 ? 1 : 2 ** Math.ceil(Math.log2(count));
}
