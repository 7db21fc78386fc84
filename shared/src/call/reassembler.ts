import type { Range } from './frame.ts';

const MAX_PIECES = 8192;

interface Piece {
  readonly offset: number;
  readonly data: Uint8Array;
}

const endOf = (piece: Piece): number => piece.offset + piece.data.length;

/** Puts a stream back in order from slices that repeat, overlap and arrive in any order. The first copy of a byte wins. */
export class Reassembler {
  #contiguous = 0;
  #ready: Uint8Array[] = [];
  /** Beyond the first hole: in order, and never overlapping. */
  readonly #waiting: Piece[] = [];

  /** How many bytes have arrived without a hole. */
  get contiguous(): number {
    return this.#contiguous;
  }

  /** Returns the number of new bytes, or nothing if too many pieces are waiting for it to keep another. */
  accept(offset: number, data: Uint8Array): number | undefined {
    const waiting = this.#waiting;
    if (offset > this.#contiguous && data.length > 0 && waiting.length >= MAX_PIECES) return undefined;
    const end = offset + data.length;
    let at = Math.max(offset, this.#contiguous);
    let index = waiting.findLastIndex((piece) => endOf(piece) <= at) + 1;
    let added = 0;
    while (at < end) {
      const next = waiting[index];
      const stop = Math.min(end, next?.offset ?? end);
      if (stop > at) {
        waiting.splice(index++, 0, { offset: at, data: data.subarray(at - offset, stop - offset) });
        added += stop - at;
      }
      at = next ? endOf(next) : end;
      index++;
    }
    this.#advance();
    return added;
  }

  #advance(): void {
    let joined = 0;
    for (const piece of this.#waiting) {
      if (piece.offset !== this.#contiguous) break;
      this.#ready.push(piece.data);
      this.#contiguous = endOf(piece);
      joined++;
    }
    this.#waiting.splice(0, joined);
  }

  /** The bytes that have come into order since the last call. */
  take(): Uint8Array[] {
    const ready = this.#ready;
    this.#ready = [];
    return ready;
  }

  /** Lets go of every byte held. */
  clear(): void {
    this.#ready = [];
    this.#waiting.length = 0;
  }

  /** What is missing before `limit`, in order. */
  *holes(limit: number): Generator<Range> {
    let at = this.#contiguous;
    for (const piece of this.#waiting) {
      if (piece.offset >= limit) break;
      if (piece.offset > at) yield { offset: at, length: piece.offset - at };
      at = endOf(piece);
    }
    if (at < limit) yield { offset: at, length: limit - at };
  }
}
