import type { TacetError } from '@tacet/shared/errors';
import type { LinkOptions } from './link.ts';
import { Relay } from './relay.ts';

const FAILURES_TO_MOVE = 3;

/**
 * The relays that lead to one gateway. It moves on after exchanges that failed on the outside, cover included,
 * and knows nothing of what they held.
 */
export class Relays {
  readonly #relays: readonly Relay[];
  #index = 0;
  #failures = 0;

  constructor(options: LinkOptions) {
    this.#relays = options.relays.map((url) => new Relay(url, options));
  }

  get current(): Relay {
    return this.#relays[this.#index] as Relay;
  }

  report(relay: Relay, fault: TacetError | undefined): void {
    if (relay !== this.current) return;
    this.#failures = fault ? this.#failures + 1 : 0;
    if (this.#failures >= FAILURES_TO_MOVE) this.#moveOn();
  }

  /** Tries each relay once, starting with the current one, and rejects with the first fault. */
  async first<T>(attempt: (relay: Relay) => Promise<T>): Promise<T> {
    const faults: unknown[] = [];
    while (faults.length < this.#relays.length) {
      try {
        return await attempt(this.current);
      } catch (error) {
        faults.push(error);
        this.#moveOn();
      }
    }
    throw faults[0];
  }

  async destroy(): Promise<void> {
    await Promise.all(this.#relays.map((relay) => relay.destroy()));
  }

  #moveOn(): void {
    this.#index = (this.#index + 1) % this.#relays.length;
    this.#failures = 0;
  }
}
