/** Variable-length integers (RFC 9000 §16). */

/** The length of the shortest encoding of `value`. */
export function varintSize(value: number): 1 | 2 | 4 | 8 {
  if (!Number.isSafeInteger(value) || value < 0) throw new RangeError(`${value} cannot be written as a varint.`);
  if (value < 2 ** 6) return 1;
  if (value < 2 ** 14) return 2;
  return value < 2 ** 30 ? 4 : 8;
}

const PREFIX = { 1: 0x00, 2: 0x40, 4: 0x80, 8: 0xc0 } as const;

/** Writes the shortest encoding at `at`, and returns the offset after it. */
export function writeVarint(target: Uint8Array, at: number, value: number): number {
  const size = varintSize(value);
  if (at + size > target.length) throw new RangeError('The varint does not fit in the buffer.');
  let rest = value;
  for (let i = size - 1; i > 0; i--) {
    target[at + i] = rest % 256;
    rest = Math.floor(rest / 256);
  }
  target[at] = PREFIX[size] | rest;
  return at + size;
}

export function encodeVarint(value: number): Uint8Array {
  const bytes = new Uint8Array(varintSize(value));
  writeVarint(bytes, 0, value);
  return bytes;
}

/** The length of the varint that starts with this byte. */
export function encodedSize(firstByte: number): number {
  return 1 << (firstByte >> 6);
}

/** Reads a varint that is known to be whole. Past 2^53 the result is rounded, and still beyond every limit. */
export function varintAt(bytes: Uint8Array, at: number): number {
  const first = bytes[at] as number;
  const end = at + encodedSize(first);
  let value = first & 0x3f;
  for (let i = at + 1; i < end; i++) value = value * 256 + (bytes[i] as number);
  return value;
}
