import { TacetError } from '../errors/index.ts';
import type { Cause } from './frame.ts';

export const MAY_HAVE_RUN = 'The call may or may not have run, and will not be run again.';

/** The error for a call that may have run. It keeps the code and the words of what went wrong. */
export function outcomeUnknown(why: string | Cause): TacetError {
  const cause = typeof why === 'string' ? why : `${why.message.replace(/\.$/, '')} (${why.code}).`;
  return new TacetError('OUTCOME_UNKNOWN', `${cause} ${MAY_HAVE_RUN}`);
}

/** Cells that must fail in a row. With a fifth lost each way, 16 do so by chance once in ten million times. */
const CELLS = 16;
/** A run takes longer to fail, and counts as this many cells. */
const CELLS_IN_A_RUN = 4;
/**
 * Cells can follow each other faster than a relay restarts, so the failures must also last this long: `long` once the
 * gateway has confirmed the call, or is known to be there and merely busy or stopping.
 */
const LASTING_MS = { short: 10_000, long: 60_000 };
/** A call may wait long for its next cell, through no fault of the path. Only this much of a wait counts as failing. */
const PAUSE_MS = 4000;

/** Decides when a call whose frames get nowhere gives up. It counts the cells that the call was given. */
export class Patience {
  #cells = 0;
  #lastedMs = 0;
  #failedAt: number | undefined;
  #wait: keyof typeof LASTING_MS | undefined;
  #cause: Cause | undefined;

  /** The gateway has kept a frame. */
  answered(): void {
    [this.#cells, this.#lastedMs, this.#failedAt, this.#cause] = [0, 0, undefined, undefined];
  }

  /** The gateway has said why it cannot keep a frame now. */
  deferred(cause: Cause, confirmed: boolean): void {
    // A drain ends by itself, and a confirmed call has its place in the queue.
    if (confirmed || cause.code === 'GATEWAY_STOPPING') this.answered();
    this.#wait = cause.code === 'GATEWAY_STOPPING' || cause.code === 'OVERLOADED' ? 'long' : 'short';
    this.#cause = cause;
  }

  /** An exchange is over. Without a `cause` its reply did come, from a gateway that had no answer ready. */
  ended(cause: Cause | undefined): void {
    if (cause) this.#cause = cause;
    else this.#wait ??= 'long';
  }

  /** Counts an exchange that came to nothing. Returns the call's error if it was one too many. */
  failed({ sentAt, run }: { sentAt: number; run: boolean }, now: number, confirmed: boolean): TacetError | undefined {
    const since = Math.max(this.#failedAt ?? sentAt, sentAt - PAUSE_MS);
    this.#lastedMs += Math.max(0, now - since);
    this.#failedAt = now;
    this.#cells += run ? CELLS_IN_A_RUN : 1;
    const lastingMs = LASTING_MS[confirmed ? 'long' : (this.#wait ?? 'short')];
    if (this.#cells < CELLS || this.#lastedMs < lastingMs) return undefined;
    // Whatever the cause, the relay may hold a copy of the first frame, or of an answer to it.
    return outcomeUnknown(this.#cause ?? 'The gateway did not answer in time.');
  }
}
