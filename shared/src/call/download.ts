import { TacetError } from '../errors/index.ts';
import type { Range } from './frame.ts';
import { REPLY_WINDOW } from './gateway-call.ts';
import { Reassembler } from './reassembler.ts';
import type { DataFrame } from './reply-frame.ts';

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
