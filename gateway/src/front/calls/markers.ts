import { hash, randomBytes } from 'node:crypto';
import { TacetError } from '@tacet/shared/errors';
import { lastRecovery } from '../../state/recovery.ts';
import type { Store } from '../../store/index.ts';

/** How far a first frame's minute may be from the gateway's clock. */
export const CLOCK_WINDOW_MS = 5 * 60_000;
/** Beyond the window, for nodes whose clocks differ. */
const MARGIN_MS = 5 * 60_000;
const VERSION = 1;
/** A marker is its version and a node's 8 bytes. A refusal names no node, and goes on with its code and message. */
const NO_NODE = Buffer.concat([Uint8Array.of(VERSION)], 9);
const MAX_REFUSAL_BYTES = 256;

export function isTimely(minute: number, now: number): boolean {
  return minute * 60_000 - CLOCK_WINDOW_MS <= now && now < (minute + 1) * 60_000 + CLOCK_WINDOW_MS;
}

/** A marker outlives the time in which its call's first frame is accepted. */
export function markerExpiry(minute: number): number {
  return (minute + 1) * 60_000 + CLOCK_WINDOW_MS + MARGIN_MS;
}

/** Whether a call of this minute is so old that its marker, if it had one, may be gone. */
export function isForgotten(minute: number, now: number): boolean {
  return now >= markerExpiry(minute) - MARGIN_MS / 2;
}

/** A call id is the right to read that call's reply, so the store sees only its hash. */
export function callName(callId: Uint8Array): string {
  return hash('sha256', callId, 'base64url').slice(0, 22);
}

/** The node that took a call on, or the refusal that keeps every node from doing so. */
export type Marker = { readonly holder: string } | { readonly refused: TacetError };

/** The durable record of what became of each call's first frame. It is what makes a call run at most once. */
export class Markers {
  /** New at every start, so a marker from before a restart names a node that is gone. */
  readonly node = randomBytes(8).toString('hex');
  readonly #mine = Buffer.concat([Uint8Array.of(VERSION), Buffer.from(this.node, 'hex')]);
  readonly #store: Pick<Store, 'get' | 'put' | 'putIfAbsent'>;

  constructor(store: Pick<Store, 'get' | 'put' | 'putIfAbsent'>) {
    this.#store = store;
  }

  /** Resolves to nothing if this node now has the call, else to the marker that was there first. */
  async take(name: string, expiry: number): Promise<Marker | undefined> {
    return decode(await this.#store.putIfAbsent('markers', name, this.#mine, expiry));
  }

  /** Resolves to nothing if the call is now refused for good, else to the marker that was there first. */
  async refuse(name: string, { code, message }: TacetError, expiry: number): Promise<Marker | undefined> {
    const marker = Buffer.concat([NO_NODE, Buffer.from(`${code} ${message}`).subarray(0, MAX_REFUSAL_BYTES)]);
    return decode(await this.#store.putIfAbsent('markers', name, marker, expiry));
  }

  async read(name: string): Promise<Marker | undefined> {
    return decode(await this.#store.get('markers', name));
  }

  /** Whether a call of this minute may have had its marker in writes that the store has lost. Its clock may be ahead. */
  async mayBeLost(minute: number): Promise<boolean> {
    const recoveredAt = await lastRecovery(this.#store);
    return recoveredAt > 0 && minute * 60_000 - CLOCK_WINDOW_MS <= recoveredAt;
  }

  extend(name: string, expiry: number): Promise<void> {
    return this.#store.put('markers', name, this.#mine, expiry);
  }
}

function decode(stored: Uint8Array | undefined): Marker | undefined {
  if (!stored) return undefined;
  const bytes = Buffer.from(stored);
  if (bytes.length === NO_NODE.length) return { holder: bytes.toString('hex', 1) };
  const [code = '', ...words] = bytes.toString('utf8', NO_NODE.length).split(' ');
  return { refused: TacetError.passOn(code, words.join(' ')) };
}
