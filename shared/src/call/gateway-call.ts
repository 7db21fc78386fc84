import { concat } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { DATA_FRAME_OVERHEAD, type Frame, NO_BYTES, REPLY_WINDOW, type ReplyFrame, refusal } from './frame.ts';
import { Reassembler, SendBuffer } from './streams.ts';

/** Polls older than this many count as repeats. */
const POLL_MEMORY = 256;
const POLL_MASK = (1n << BigInt(POLL_MEMORY)) - 1n;

/** Counted for each piece of a request, so that tiny slices cannot hold more memory than they are charged. */
const PIECE_COST = 256;

/** A request that is served is in memory as bytes, as parsed, and as written for the agent. */
export const REQUEST_COPIES = 3;

/** The gateway's end of one call: the request coming together, and the reply waiting to be fetched. No I/O, no clock. */
export class GatewayCall {
  readonly #length: number;
  readonly #up = new Reassembler();
  readonly #down = new SendBuffer();
  #upHeld = 0;
  #taken = false;
  #sent = 0;
  #acked = 0;
  #ending: { error: TacetError | undefined } | undefined;
  #highestPoll = 0;
  #recentPolls = 0n;

  /** `length` is the request's, from the opening. */
  constructor(length: number) {
    this.#length = length;
  }

  /** The bytes that this call is taken to keep in memory. */
  get held(): number {
    return REQUEST_COPIES * this.#upHeld + this.#down.held;
  }

  /** Rises whenever the caller sends a new byte or acknowledges one. */
  get moved(): number {
    return this.#up.contiguous + this.#acked;
  }

  get unacknowledged(): number {
    return this.#down.written - this.#acked;
  }

  get unfetched(): number {
    return this.#down.written - this.#sent;
  }

  get requestComplete(): boolean {
    return this.#up.contiguous === this.#length;
  }

  /** Takes in a frame's slice and acknowledgement. False if the slice could not be kept, so the frame must go unanswered. */
  receive(frame: Pick<Frame, 'ack' | 'offset' | 'data'>): boolean {
    if (frame.offset + frame.data.length > this.#length) {
      throw new TacetError('MALFORMED', 'The frame reaches past the length that the call declared.');
    }
    this.#acked = Math.max(this.#acked, Math.min(frame.ack, this.#sent));
    this.#down.release(this.#acked);
    if (this.#ending) return true;
    const added = this.#up.accept(frame.offset, frame.data);
    if (added) this.#upHeld += frame.data.length + PIECE_COST;
    return added !== undefined;
  }

  /** The whole request: once, when it is complete. */
  takeRequest(): Uint8Array | undefined {
    if (this.#taken || this.#ending || !this.requestComplete) return undefined;
    this.#taken = true;
    return concat(this.#up.take());
  }

  write(bytes: Uint8Array): void {
    if (!this.#ending) this.#down.write(bytes);
  }

  /** Ends the reply; with an error, as broken. Only the first ending counts. */
  end(error?: TacetError): void {
    this.#ending ??= { error };
    this.#up.clear();
    this.#upHeld = 0;
  }

  /** Whether this poll may fetch, which is so once for each value. */
  acceptPoll(poll: number): boolean {
    if (poll > this.#highestPoll) {
      const shift = BigInt(Math.min(poll - this.#highestPoll, POLL_MEMORY));
      this.#recentPolls = ((this.#recentPolls << shift) | 1n) & POLL_MASK;
      this.#highestPoll = poll;
      return true;
    }
    const age = this.#highestPoll - poll;
    if (poll === 0 || age >= POLL_MEMORY || this.#recentPolls & (1n << BigInt(age))) return false;
    this.#recentPolls |= 1n << BigInt(age);
    return true;
  }

  /** Whether a fetch from `offset` would yield `bytes` bytes, or all that is left of the reply. */
  canFetch(bytes: number, offset = this.#sent): boolean {
    const limit = this.#limit;
    return limit - offset >= bytes || (this.#ending !== undefined && limit === this.#down.written);
  }

  /** The next unsent bytes; or up to `length` bytes from `offset`, which may have been sent before. */
  fetch(capacity: number, offset = this.#sent, length = Number.POSITIVE_INFINITY): ReplyFrame {
    const start = Math.min(Math.max(offset, this.#acked), this.#sent);
    const stop = Math.min(this.#limit, start + length, start + capacity - DATA_FRAME_OVERHEAD);
    this.#sent = Math.max(this.#sent, stop);
    return this.#frame(start, this.#down.slice(start, stop));
  }

  /** The answer to a frame that fetches nothing. */
  status(): ReplyFrame {
    return this.#frame(this.#sent, NO_BYTES);
  }

  get #limit(): number {
    return Math.min(this.#down.written, this.#acked + REPLY_WINDOW);
  }

  #frame(offset: number, data: Uint8Array): ReplyFrame {
    const last = this.#ending !== undefined && offset + data.length === this.#down.written;
    const error = this.#ending?.error;
    if (last && error && data.length === 0) return refusal(error, offset);
    const end = last && !error;
    const received = this.#up.contiguous + (this.requestComplete ? this.#down.written - offset - data.length : 0);
    return { kind: 'data', received, offset, data, end, more: !end && this.#sent < this.#limit };
  }
}
