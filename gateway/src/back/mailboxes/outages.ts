import { randomBytes } from 'node:crypto';
import { NEVER, type Store } from '../../store/store.ts';

const KEY = 'mailbox-outage.v1';
const REREAD_MS = 1000;

/**
 * Names the latest time in which the gateway took no posts. Agents post once and do not retry, so a mailbox that has
 * not yet been told of that time may lack events.
 */
export class Outages {
  readonly #store: Store;
  #latest: { name: string; readAt: number } | undefined;
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Records that an outage has ended, as at a start. */
  async record(): Promise<void> {
    await this.#store.put('settings', KEY, randomBytes(12), NEVER);
    this.#latest = undefined;
  }

  /** For a post that could not be stored. It is recorded once the store works again. */
  recordLater(): void {
    if (this.#closed) return;
    this.#retry ??= setTimeout(() => {
      this.#retry = undefined;
      this.record().catch(() => this.recordLater());
    }, REREAD_MS).unref();
  }

  async latest(): Promise<string> {
    const readAt = performance.now();
    if (this.#latest && readAt - this.#latest.readAt < REREAD_MS) return this.#latest.name;
    const name = Buffer.from((await this.#store.get('settings', KEY)) ?? []).toString('base64url');
    this.#latest = { name, readAt };
    return name;
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#retry);
  }
}
