import { randomInt } from 'node:crypto';
import { type Capacity, type ClientCall, cellCapacity } from '../call/index.ts';
import type { CellShape } from '../directory/index.ts';

/** Time in milliseconds, real or virtual, for a core that has to wait. */
export interface Clock {
  now(): number;
  /** Runs `action` at `time`, unless the function returned is called first. */
  at(time: number, action: () => void): () => void;
  /** A clock that has this runs its actions a little early, and this blocks for the rest. */
  reach?(time: number): void;
}

/** Uniform in [0, 1). */
export type Random = () => number;

/** For every instant that an observer can see, since `Math.random` can be predicted from its earlier results. */
export const secureRandom: Random = () => randomInt(2 ** 32) / 2 ** 32;

/** How often an idle mailbox is polled. */
export const MAILBOX_POLL_MS = 2000;
/** No open call goes longer than this without a frame, if there is a slot for it. */
export const KEEP_ALIVE_MS = 20_000;
/** A run's reply leaves on a multiple of this. */
export const BEAT_MS = 5;

/** `kemId` is that of the key that seals the cells. */
export function capacityOf(shape: CellShape & { readonly kemId?: number }): Capacity {
  return { up: cellCapacity('up', shape.up, shape.kemId), down: cellCapacity('down', shape.down) };
}

/** How long a gateway, or with `holdMs` a hub, holds the reply to a cell. It is picked before the cell is opened. */
export function replyDelay(tickMs: number, random: Random, holdMs?: number): number {
  return holdMs === undefined ? (tickMs / 4) * (1 + random()) : holdMs + (tickMs / 16) * random();
}

/** How long before a held reply leaves the gateway, or with `holdMs` a hub, fetches its bytes. */
export function fetchAheadMs(tickMs: number, holdMs = 0): number {
  return Math.max(Math.floor(holdMs / 8), Math.min(12, Math.max(6, Math.floor(tickMs / 8))));
}

/** No wait before a call is longer than this many times the mean. */
export const CALL_DELAY_CUT = 6;

/**
 * How long a client waits before a call. The wait is exponential: having lasted some time, it says nothing of how much
 * is left, so to a gateway any of the clients that are waiting is as likely as another to have sent the next call.
 */
export function callDelay(meanMs: number, random: Random): number {
  return meanMs * Math.min(CALL_DELAY_CUT, -Math.log(1 - random()));
}

/** A mailbox with nothing moving. Just after bytes moved, more are likely. */
export function isResting(call: ClientCall, now: number): boolean {
  return call.expect === 'mailbox' && !call.backlog && now - call.activeAt > MAILBOX_POLL_MS / 2;
}
