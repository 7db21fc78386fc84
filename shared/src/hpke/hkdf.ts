import { hash } from 'node:crypto';
import { concat, utf8 } from '../bytes/index.ts';
import { u16 } from './algorithms.ts';

const BLOCK_BYTES = 64;
export const HASH_BYTES = 32;
export const EMPTY: Uint8Array = new Uint8Array(0);

const SCRATCH_BYTES = 256;
const scratch = new Uint8Array(SCRATCH_BYTES);
const scratchOfSize = Array.from({ length: SCRATCH_BYTES + 1 }, (_, size) => scratch.subarray(0, size));
const outer = new Uint8Array(BLOCK_BYTES + HASH_BYTES);

/** Node returns a digest as a string in a third of the time that it needs for a Buffer. */
function hashInto(target: Uint8Array, from: number, input: Uint8Array): Uint8Array {
  const digest = hash('sha256', input, 'binary');
  for (let i = 0; from + i < target.length; i++) target[from + i] = digest.charCodeAt(i);
  return target;
}

/** HMAC-SHA256 (RFC 2104), cut to `length`. Setting up `createHmac` costs more than all the hashing. */
function hmac(secret: Uint8Array, message: readonly Uint8Array[], length = HASH_BYTES): Uint8Array {
  const key = secret.length > BLOCK_BYTES ? hashInto(new Uint8Array(HASH_BYTES), 0, secret) : secret;
  let size = BLOCK_BYTES;
  for (const part of message) size += part.length;
  const inner = scratchOfSize[size] ?? new Uint8Array(size);
  for (let i = 0; i < BLOCK_BYTES; i++) {
    const byte = i < key.length ? (key[i] as number) : 0;
    inner[i] = byte ^ 0x36;
    outer[i] = byte ^ 0x5c;
  }
  let at = BLOCK_BYTES;
  for (const part of message) {
    inner.set(part, at);
    at += part.length;
  }
  return hashInto(new Uint8Array(length), 0, hashInto(outer, BLOCK_BYTES, inner));
}

/** RFC 5869 §2.2, with the input given in parts. */
export function extract(salt: Uint8Array, ...ikm: Uint8Array[]): Uint8Array {
  return hmac(salt, ikm);
}

const FIRST_BLOCK = Uint8Array.of(1);

/** RFC 5869 §2.3, with `info` given in parts. */
export function expand(prk: Uint8Array, length: number, ...info: Uint8Array[]): Uint8Array {
  if (length > 255 * HASH_BYTES) throw new RangeError('HKDF-SHA256 cannot make more than 8160 bytes.');
  let block = hmac(prk, [...info, FIRST_BLOCK], Math.min(length, HASH_BYTES));
  if (length <= HASH_BYTES) return block;
  const blocks = [block];
  while (blocks.length * HASH_BYTES < length) {
    block = hmac(prk, [block, ...info, Uint8Array.of(blocks.length + 1)]);
    blocks.push(block);
  }
  return concat(blocks).subarray(0, length);
}

/** What LabeledExtract puts before its input, and LabeledExpand between the length and `info` (RFC 9180 §4). */
export function labelOf(suiteId: Uint8Array, label: string): Uint8Array {
  return concat([utf8('HPKE-v1'), suiteId, utf8(label)]);
}

export function labeledExpand(prk: Uint8Array, label: Uint8Array, length: number, ...info: Uint8Array[]): Uint8Array {
  return expand(prk, length, u16(length), label, ...info);
}
