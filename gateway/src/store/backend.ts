/** What a kind of store implements. A new one passes `store-contract.test.ts`, and is chosen in `openState`. */
import { metrics } from '@opentelemetry/api';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { Cipher } from './cipher.ts';
import type { Store } from './store.ts';

/** A store as it lies on disk or in Redis, with what it takes to open it for use. */
export interface Backend extends Store {
  /** Brings a store of an earlier format up to date. Use the result from then on. */
  convert(cipher: Cipher): Promise<Backend>;
  /**
   * Calls `recover` now if the store has lost writes that it had acknowledged, and again whenever it does.
   * Until that has succeeded, no call is marked and no token is spent. `since` is a time before the loss, if one is known.
   */
  watch(recover: Recover, bookmarkFile: string): Promise<void>;
}

export type Recover = (since?: number) => Promise<void>;

type Listener = (message: Uint8Array) => void;

/** This process's listeners, by channel. */
export class Listeners {
  readonly #channels = new Map<string, Set<{ listener: Listener }>>();

  has(channel: string): boolean {
    return this.#channels.has(channel);
  }

  /** Returns the function that removes the listener again. */
  add(channel: string, listener: Listener): () => void {
    const all = this.#channels.get(channel) ?? new Set();
    const entry = { listener };
    this.#channels.set(channel, all.add(entry));
    return () => {
      if (all.delete(entry) && all.size === 0) this.#channels.delete(channel);
    };
  }

  deliver(channel: string, message: Uint8Array): boolean {
    const all = this.#channels.get(channel);
    for (const { listener } of all ?? []) queueMicrotask(() => listener(message));
    return all !== undefined;
  }
}

/** The version of what both stores keep. Format 1, which was not encrypted, is converted. Any other is refused. */
export const STORE_FORMAT = 2;
/** The format of a Redis while it is being converted. */
export const CONVERTING = '1 to 2';

export const MOVED = 'tacet store migrate has moved it into Redis. Pass --redis.';

/** Each store calls it with 0 as it opens, so that the series exists before the first failure. */
export function countFailures(count: number): void {
  const description = 'Times that the store was unavailable.';
  metrics.getMeter('tacet').createCounter('tacet_store_failures', { description }).add(count);
}

export function unavailable(cause: unknown): TacetError {
  countFailures(1);
  return new TacetError('STORE_UNAVAILABLE', `The gateway's store is unavailable: ${messageOf(cause)}`);
}

/** An error that already has a code keeps it. Any other means that the store is unavailable. */
export const storeFault = (error: unknown): TacetError => (error instanceof TacetError ? error : unavailable(error));

export function checkFormat(found: string, where: string): number {
  if (['1', CONVERTING, String(STORE_FORMAT)].includes(found)) return Number.parseInt(found, 10);
  throw new TacetError(
    'STORE_FORMAT',
    `${where} has format ${JSON.stringify(found.slice(0, 16))}, and this tacet reads format ${STORE_FORMAT}. ` +
      'Run the version of tacet that wrote it, or a later one.',
  );
}

export function checkName(name: string): string {
  if (/^[\x20-\x7e]{0,256}$/.test(name)) return name;
  throw new TacetError('STORE_KEY', 'A name in the store must be printable ASCII of at most 256 characters.');
}
