import { hash, randomBytes } from 'node:crypto';
import type { Store } from '../store/index.ts';

/** How far a first frame's minute may be from the gateway's clock. */
export const CLOCK_WINDOW_MS = 5 * 60_000;
/** Beyond the window, for nodes whose clocks differ. */
const MARGIN_MS = 5 * 60_000;
const VERSION = 1;

export function isTimely(minute: number, now: number): boolean {
  return minute * 60_000 - CLOCK_WINDOW_MS <= now && now < (minute + 1) * 60_000 + CLOCK_WINDOW_MS;
}

/** A marker outlives the time in which its call's first frame is accepted. */
export function markerExpiry(minute: number): number {
  return (minute + 1) * 60_000 + CLOCK_WINDOW_MS + MARGIN_MS;
}

/** A call id is the right to read that call's reply, so the store sees only its hash. */
export function callName(callId: Uint8Array): string {
  return hash('sha256', callId, 'base64url').slice(0, 22);
}

/** The durable record that a call has been taken on, and by which node. It is what makes a call run at most once. */
export class Markers {
  /** New at every start, so a marker from before a restart names a node that is gone. */
  readonly node = randomBytes(8).toString('hex');
  readonly #mine = Buffer.concat([Uint8Array.of(VERSION), Buffer.from(this.node, 'hex')]);
  readonly #store: Store;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Resolves to nothing if this node now has the call, else to the node that had it first. */
  async take(name: string, expiry: number): Promise<string | undefined> {
    return nodeOf(await this.#store.putIfAbsent('markers', name, this.#mine, expiry));
  }

  async holder(name: string): Promise<string | undefined> {
    return nodeOf(await this.#store.get('markers', name));
  }

  extend(name: string, expiry: number): Promise<void> {
    return this.#store.put('markers', name, this.#mine, expiry);
  }
}

function nodeOf(marker: Uint8Array | undefined): string | undefined {
  return marker && Buffer.from(marker.subarray(1, 9)).toString('hex');
}
