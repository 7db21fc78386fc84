import { encodedSize, varintAt } from './varint.ts';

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
