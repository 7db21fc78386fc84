import type { Fields } from '@tacet/shared/bhttp';
import type { Opening } from '@tacet/shared/call';

/** A call whose request has arrived whole. It is handed over once, after its marker is durable. */
export interface ServedCall {
  /** Only the caller's word: a handler checks that the request is what the opening declared. */
  readonly opening: Opening;
  /** When the first frame arrived, in Unix milliseconds. */
  readonly openedAt: number;
  readonly method: string;
  /** With its query. */
  readonly path: string;
  /** Names in lower case. */
  readonly headers: Fields;
  readonly body: Uint8Array;
  /** Fires when the caller aborts or is gone, or the gateway stops. */
  readonly signal: AbortSignal;
  readonly reserve: Reserve;
}

/**
 * Resolves once the call may hold this many bytes of the answer, or event, that it is reading. Until then the rest
 * waits in the agent's socket. `expected` is the whole length, if that is known. Rejects if the call ends first.
 */
export type Reserve = (bytes: number, expected?: number) => Promise<void>;

export interface Reply {
  readonly status: number;
  readonly headers: Fields;
  /** An iterable is pulled no faster than the caller reads. If it throws, the caller sees a broken call. */
  readonly body: Uint8Array | AsyncIterable<Uint8Array>;
}

/** Answers a call. A `TacetError` that it throws reaches the caller with its code and message; other errors do not. */
export type Handler = (call: ServedCall) => Promise<Reply>;

/**
 * Decides on a call's first frame, and refuses by throwing a `TacetError`.
 * It may be asked again for the same call. `callKey` names the call id together with its minute.
 */
export type Admission = (opening: Opening, callKey: Uint8Array) => Promise<void>;

/** How the gateway treats one operation. */
export interface Route {
  readonly admit: Admission;
  readonly handle: Handler;
  /** The longest up stream. */
  readonly maxBytes: number;
  /** Calls of this operation that one node holds at a time. */
  readonly maxOpen: number;
  /** Set if it takes no token. It then has memory apart from paying calls, and must be safe to drop and make again. */
  readonly free?: true;
}
