import { TacetError } from '../errors/index.ts';
import { encodedSize, varintAt } from './varint.ts';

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
