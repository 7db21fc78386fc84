/** Byte strings and QUIC varints. Runs in Node and in browsers. */
import { TacetError } from '../errors/index.ts';

const encoder = new TextEncoder();
const decoder = new TextDecoder('utf-8', { fatal: true });

/** Joins the parts into a new array that has its `ArrayBuffer` to itself. */
export function concat(parts: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  let size = 0;
  for (const part of parts) size += part.length;
  const joined = new Uint8Array(size);
  let at = 0;
  for (const part of parts) {
    joined.set(part, at);
    at += part.length;
  }
  return joined;
}

/** Compares without stopping at the first difference. */
export function equalBytes(a: Uint8Array, b: Uint8Array): boolean {
  if (a.length !== b.length) return false;
  let difference = 0;
  for (let i = 0; i < a.length; i++) difference |= (a[i] as number) ^ (b[i] as number);
  return difference === 0;
}

export function utf8(text: string): Uint8Array {
  return encoder.encode(text);
}

/** Drops a leading byte-order mark. Throws `MALFORMED` on anything that is not UTF-8. */
export function decodeUtf8(bytes: Uint8Array): string {
  try {
    return decoder.decode(bytes);
  } catch (cause) {
    throw new TacetError('MALFORMED', 'The text is not valid UTF-8.', { cause });
  }
}

/** Without padding. It needs Node's `Buffer`, unlike the rest of this module. */
export function base64url(bytes: Uint8Array): string {
  return Buffer.from(bytes).toString('base64url');
}

// Variable-length integers (RFC 9000 §16).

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
function encodedSize(firstByte: number): number {
  return 1 << (firstByte >> 6);
}

/** Reads a varint that is known to be whole. Past 2^53 the result is rounded, and still beyond every limit. */
function varintAt(bytes: Uint8Array, at: number): number {
  const first = bytes[at] as number;
  const end = at + encodedSize(first);
  let value = first & 0x3f;
  for (let i = at + 1; i < end; i++) value = value * 256 + (bytes[i] as number);
  return value;
}

/** Reads big-endian values from a whole message. Throws `MALFORMED` where the message is cut short. */
export class Reader {
  readonly #bytes: Uint8Array;
  #at = 0;

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes;
  }

  get remaining(): number {
    return this.#bytes.length - this.#at;
  }

  u8(): number {
    return this.#bytes[this.#advance(1)] as number;
  }

  u16(): number {
    return this.u8() * 2 ** 8 + this.u8();
  }

  u32(): number {
    return this.u16() * 2 ** 16 + this.u16();
  }

  /** Refuses a value that a JavaScript number cannot hold exactly. */
  varint(): number {
    const value = varintAt(this.#bytes, this.#advance(encodedSize(this.#bytes[this.#at] ?? 0)));
    if (!Number.isSafeInteger(value)) throw new TacetError('MALFORMED', 'The message holds a number above 2^53 - 1.');
    return value;
  }

  /** A view of the next bytes, not a copy. */
  bytes(size: number): Uint8Array {
    return this.#bytes.subarray(this.#advance(size), this.#at);
  }

  rest(): Uint8Array {
    return this.bytes(this.remaining);
  }

  #advance(size: number): number {
    if (!(size >= 0 && size <= this.remaining)) throw new TacetError('MALFORMED', 'The message is cut short.');
    const start = this.#at;
    this.#at += size;
    return start;
  }
}

/**
 * Bytes that have arrived and are not yet parsed. Takes linear time however the input is split.
 * It keeps and hands out views, so an array must not be changed after it is pushed.
 */
export class ByteQueue {
  #buffer: Uint8Array = new Uint8Array(0);
  #start = 0;
  #end = 0;

  get length(): number {
    return this.#end - this.#start;
  }

  push(bytes: Uint8Array): void {
    const held = this.length;
    if (held === 0) {
      // Adopted as full, so that nothing is ever written into the caller's array.
      this.#buffer = new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
      this.#start = 0;
      this.#end = bytes.length;
      return;
    }
    if (this.#end + bytes.length > this.#buffer.length) {
      const grown = new Uint8Array(2 * held + bytes.length);
      grown.set(this.#buffer.subarray(this.#start, this.#end));
      this.#buffer = grown;
      this.#start = 0;
      this.#end = held;
    }
    this.#buffer.set(bytes, this.#end);
    this.#end += bytes.length;
  }

  /** Removes `size` bytes, or all of them if there are fewer. */
  take(size: number): Uint8Array {
    const start = this.#start;
    this.#start += Math.min(size, this.length);
    return this.#buffer.subarray(start, this.#start);
  }

  /** Removes a varint, if the whole of it has arrived. */
  takeVarint(): number | undefined {
    if (this.length === 0) return undefined;
    const start = this.#start;
    const size = encodedSize(this.#buffer[start] as number);
    if (size > this.length) return undefined;
    this.#start += size;
    return varintAt(this.#buffer, start);
  }
}
