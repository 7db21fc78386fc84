/**
 * The edge owns the gateway's sockets, OHTTP and reply timing, and has a thread or process to itself. Whatever depends
 * on what a cell holds happens in the core, so no work that a call causes can move a reply.
 */
import type { Budget } from '@tacet/runtime/limits';
import type { Profile } from '@tacet/shared/directory';
import type { EdgeKeys, Keys } from './keys.ts';

export interface EdgeAccess {
  readonly tls: { readonly cert: string; readonly key: string } | undefined;
  /** A relay must show one of these, if there are any. */
  readonly relaySecrets: readonly string[];
  readonly relayCa: string | undefined;
}

export interface EdgeSettings extends EdgeAccess {
  readonly minProfile: Profile;
  readonly idleMs: number;
  /** A hub's: the least time for which it holds a reply. */
  readonly holdMs?: number;
}

/** A reply counts under each of these that its lateness passes. */
export const LATENESS_MS = [1, 2, 5, 10, 25, 100] as const;

/** Counts since the start. */
export interface EdgeStats {
  replies: number;
  late: number[];
  shed: number;
  refused: number;
  runs: number;
}

export const emptyStats = (): EdgeStats => ({
  replies: 0,
  late: LATENESS_MS.map(() => 0),
  shed: 0,
  refused: 0,
  runs: 0,
});

/** A frame as a client wrote it, on its way to the node that holds its call. */
export interface Poll {
  readonly frame: Uint8Array;
  /** The longest answer that its cell or chunk holds. */
  readonly capacity: number;
  /** Unix milliseconds by which to answer with whatever is ready. */
  readonly until: number;
  /** `held` waits for a full cell. `store` keeps the frame's slice and fetches nothing. */
  readonly mode: 'held' | 'store';
}

/** Asks for the next part of a reply that is streamed: in a run, or to a standard client. */
export interface Fetch extends Pick<Poll, 'capacity' | 'until'> {
  readonly callId: Uint8Array;
  /** Names the stream: a run's is the poll number of its first frame. A call serves only its latest stream. */
  readonly stream: number;
  /** Set on a stream's first fetch, which takes the call over from any earlier stream. */
  readonly first: boolean;
  readonly offset: number;
  /** How much of the reply the caller has consumed. */
  readonly ack: number;
}

/** A standard OHTTP request, opened. */
export interface BareRequest {
  readonly enc: Uint8Array;
  readonly plaintext: Uint8Array;
  /** Set unless the exchange is chunked: many standard clients read only known-length Binary HTTP. */
  readonly knownLength: boolean;
}

/** The call whose down stream is the answer, or the BHTTP response that refuses it. */
export type BareOutcome = { readonly callId: Uint8Array } | { readonly response: Uint8Array };

/** All that the edge asks of the calls. No method rejects. */
export interface Core {
  /** Resolves to an encoded reply frame. An empty one says nothing, and the client treats its frame as lost. */
  answer(poll: Poll): Promise<Uint8Array>;
  /** Resolves to an encoded reply frame, which is empty once this stream has no more to do. */
  fetch(fetch: Fetch): Promise<Uint8Array>;
  openBare(request: BareRequest): Promise<BareOutcome>;
  /** Ends a call that `openBare` began. */
  closeBare(callId: Uint8Array): Promise<void>;
}

export interface Edge {
  /** Without `at`, the parent process hands over a socket that is listening. */
  start(settings: EdgeSettings, keys: EdgeKeys, at?: { host: string; port: number }): Promise<number>;
  setKeys(keys: EdgeKeys): Promise<void>;
  setAccess(access: EdgeAccess): void;
  stats(): EdgeStats;
  /** Asks relays to move to other nodes. */
  drain(): void;
  /** Resolves once the held replies have left. */
  settle(): Promise<void>;
}

/** What the edge's handlers share. */
export interface EdgeContext extends Pick<EdgeSettings, 'minProfile' | 'holdMs'> {
  readonly keys: Keys;
  readonly core: Core;
  readonly stats: EdgeStats;
  /** The memory of requests that are being read now, each held under its own `IncomingMessage`. */
  readonly reading: Budget;
}
