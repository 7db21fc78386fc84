import { concat } from '../bytes/index.ts';

/** The part of a stream that has been written and not yet acknowledged. */
export class SendBuffer {
  readonly #pieces: { offset: number; data: Uint8Array }[] = [];
  #written = 0;

  get written(): number {
    return this.#written;
  }

  /** The bytes in memory. A piece is held whole until all of it is acknowledged. */
  get held(): number {
    return this.#written - (this.#pieces[0]?.offset ?? this.#written);
  }

  write(data: Uint8Array): void {
    if (data.length > 0) this.#pieces.push({ offset: this.#written, data });
    this.#written += data.length;
  }

  /** The range must not have been released. */
  slice(start: number, end: number): Uint8Array {
    const parts: Uint8Array[] = [];
    for (let index = this.#firstEndingAfter(start); start < end; index++) {
      const piece = this.#pieces[index];
      if (!piece || piece.offset >= end) break;
      parts.push(piece.data.subarray(Math.max(0, start - piece.offset), end - piece.offset));
    }
    return parts.length === 1 && parts[0] ? parts[0] : concat(parts);
  }

  release(offset: number): void {
    this.#pieces.splice(0, this.#firstEndingAfter(offset));
  }

  #firstEndingAfter(offset: number): number {
    let [low, high] = [0, this.#pieces.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      const end = this.#pieces[middle + 1]?.offset ?? this.#written;
      if (end > offset) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
