/**
 * The edge owns the gateway's sockets, OHTTP and reply timing, and has a thread or process to itself. Whatever depends
 * on what a cell holds happens in the core, so no work that a call causes can move a reply.
 */
import type { CellShape, Profile } from '@tacet/shared/directory';
import type { Ask, BareOutcome, BareRequest } from '../calls/ask.ts';

export interface EdgeSettings {
  readonly minProfile: Profile;
  readonly tls: { readonly cert: string; readonly key: string } | undefined;
  /** What a relay must show, if anything. */
  readonly relaySecret: string | undefined;
  readonly relayCa: string | undefined;
}

export interface EdgeKeys {
  readonly directory: string;
  readonly overlapMs: number;
  readonly periods: readonly { start: number; end: number; keyId: number; secretKey: Uint8Array; cell: CellShape }[];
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

export interface Core {
  ask(ask: Ask): Promise<Uint8Array>;
  openBare(request: BareRequest): Promise<BareOutcome>;
}

/** The core as one edge calls it. */
export interface EdgeCore extends Core {
  /** Takes a batch from a `FrameSender`. */
  frames(batch: Uint8Array): void;
}

export interface Edge {
  /** Takes a batch from a `FrameReceiver`. */
  answers(batch: Uint8Array): void;
  /** Without `at`, the parent process hands over a socket that is listening. */
  start(settings: EdgeSettings, keys: EdgeKeys, at?: { host: string; port: number }): Promise<number>;
  setKeys(keys: EdgeKeys): void;
  stats(): EdgeStats;
  /** Asks relays to move to other nodes. */
  drain(): void;
  /** Resolves once the held replies have left. */
  settle(): Promise<void>;
}
