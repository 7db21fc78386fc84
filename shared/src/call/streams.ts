/** The two ends of a byte stream whose slices may be lost, repeated or reordered. */

import { concat } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { type DataFrame, type Range, REPLY_WINDOW } from './frame.ts';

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

/** Which bytes of a request still have to be sent. */
export class Upload {
  readonly length: number;
  #next = 0;
  #received = 0;
  #lost: Range[] = [];

  constructor(length: number) {
    this.length = length;
  }

  /** Bytes that are neither confirmed nor on their way. */
  get unsent(): number {
    return this.#lost.reduce((sum, range) => sum + range.length, this.length - this.#next);
  }

  get confirmed(): number {
    return this.#received;
  }

  get complete(): boolean {
    return this.#received === this.length;
  }

  /** Where the next slice starts. */
  get nextOffset(): number {
    return this.#lost[0]?.offset ?? this.#next;
  }

  /** The next slice: lost bytes before new ones. */
  take(room: number): Range {
    const lost = this.#lost.shift();
    const { offset, length } = lost ?? { offset: this.#next, length: this.length - this.#next };
    const taken = Math.min(room, length);
    if (!lost) this.#next += taken;
    else if (taken < length) this.#lost.unshift({ offset: offset + taken, length: length - taken });
    return { offset, length: taken };
  }

  lose(range: Range): void {
    if (range.length === 0 || range.offset + range.length <= this.#received) return;
    this.#lost.splice(this.#lost.findLastIndex((other) => other.offset < range.offset) + 1, 0, range);
  }

  /** The gateway has everything before `received`. */
  confirm(received: number): void {
    if (received <= this.#received) return;
    this.#received = Math.min(received, this.length);
    this.#lost = this.#lost.filter((range) => range.offset + range.length > received);
  }

  /** Counts everything unconfirmed as unsent. */
  rewind(): void {
    this.#lost = [];
    this.#next = this.#received;
  }
}

/** A reply as the client knows it: what has arrived, what the gateway has sent, and how it ends. */
export class Download {
  readonly #bytes = new Reassembler();
  #consumed = 0;
  #horizon = 0;
  #ending: { offset: number; error: TacetError | undefined } | undefined;

  get consumed(): number {
    return this.#consumed;
  }

  get contiguous(): number {
    return this.#bytes.contiguous;
  }

  /** How far the gateway is known to have sent. */
  get horizon(): number {
    return this.#horizon;
  }

  /** Whether a poll could fetch new bytes. */
  get open(): boolean {
    return !this.#ending && this.#horizon < this.#consumed + REPLY_WINDOW;
  }

  /** Set once every byte before the end has arrived. */
  get outcome(): { readonly error: TacetError | undefined } | undefined {
    return this.#ending && this.#bytes.contiguous >= this.#ending.offset ? this.#ending : undefined;
  }

  accept({ offset, data, end }: DataFrame): void {
    const stop = offset + data.length;
    if (stop > this.#consumed + REPLY_WINDOW) {
      this.endAt(0, new TacetError('BAD_REPLY', 'The gateway sent more than the window allows.'));
      return;
    }
    this.#bytes.accept(offset, data);
    this.#horizon = Math.max(this.#horizon, stop);
    if (end) this.endAt(stop);
  }

  /** An earlier error replaces a later ending, since the bytes between them will not come. */
  endAt(offset: number, error?: TacetError): void {
    if (this.outcome || (this.#ending && (!error || offset >= this.#ending.offset))) return;
    this.#ending = { offset, error };
    this.#horizon = Math.max(this.#horizon, offset);
  }

  read(): Uint8Array[] {
    this.#consumed = this.#bytes.contiguous;
    return this.#bytes.take();
  }

  /** The first missing bytes before `limit`, at most `room` of them, that none of `asked` covers. */
  gap(limit: number, asked: readonly Range[], room: number): Range | undefined {
    for (const hole of this.#bytes.holes(Math.min(limit, this.#horizon))) {
      const end = hole.offset + hole.length;
      let offset = hole.offset;
      for (const range of asked) {
        if (range.offset <= offset) offset = Math.max(offset, range.offset + range.length);
      }
      if (offset < end) return { offset, length: Math.min(room, end - offset) };
    }
    return undefined;
  }
}
