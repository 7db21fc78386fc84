import { hash } from 'node:crypto';
import { concat, utf8 } from '../bytes/index.ts';
import { u16 } from './ids.ts';

const BLOCK_BYTES = 64;
export const HASH_BYTES = 32;
export const EMPTY: Uint8Array = new Uint8Array(0);

const innerScratch = Buffer.alloc(512);
const outer = Buffer.alloc(BLOCK_BYTES + HASH_BYTES);

/** HMAC-SHA256 (RFC 2104) over the one-shot hash. Setting up `createHmac` costs more than all its hashing. */
function hmac(secret: Uint8Array, message: readonly Uint8Array[]): Buffer {
  const key = secret.length > BLOCK_BYTES ? hash('sha256', secret, 'buffer') : secret;
  let size = BLOCK_BYTES;
  for (const part of message) size += part.length;
  const inner = size <= innerScratch.length ? innerScratch : Buffer.alloc(size);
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
  outer.write(hash('sha256', inner.subarray(0, size), 'binary'), BLOCK_BYTES, 'binary');
  return hash('sha256', outer, 'buffer');
}

/** RFC 5869 §2.2, with the input given in parts. */
export function extract(salt: Uint8Array, ...ikm: Uint8Array[]): Uint8Array {
  return hmac(salt, ikm);
}

const FIRST_BLOCK = Uint8Array.of(1);

/** RFC 5869 §2.3, with `info` given in parts. */
export function expand(prk: Uint8Array, length: number, ...info: Uint8Array[]): Uint8Array {
  if (length > 255 * HASH_BYTES) throw new RangeError('HKDF-SHA256 cannot make more than 8160 bytes.');
  let block = hmac(prk, [...info, FIRST_BLOCK]);
  if (length <= HASH_BYTES) return block.subarray(0, length);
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
