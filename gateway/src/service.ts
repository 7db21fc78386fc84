/** All that the two halves of a gateway know of each other: whole requests go in, and replies come out. */

import type { Fields } from '@tacet/shared/bhttp';
import type { A2AMethod, Opening } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';

/** What the front half needs behind it, and what the back half gives. */
export interface Service {
  readonly handlers: Readonly<Record<AgentOperation | 'GetChannelOffer' | 'GetRecordProof', Handler>>;
  /** For ReadMailbox and AckMailbox, which show a read secret in place of a token. */
  readonly admitMailbox: Admission;
  /** Serves GetKeyPackage, where agents may have endpoints. */
  readonly keyPackage?: Handler;
}

export type AgentOperation = A2AMethod | 'GetAgentCard' | 'ListAgents' | 'ReadMailbox' | 'AckMailbox';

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

/** The query of a call whose operation stands for this method and path. Any other request is refused. */
export function queryOf(call: ServedCall, method: string, path: string): URLSearchParams {
  if (call.method !== method || call.path.split('?', 1)[0] !== path) {
    throw new TacetError('OPERATION_MISMATCH', `${call.opening.operation} is ${method} ${path}.`);
  }
  return new URLSearchParams(call.path.slice(path.length));
}
