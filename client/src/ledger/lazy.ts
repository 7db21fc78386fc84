import { resolve } from 'node:path';
import { TacetError } from '@tacet/shared/errors';
import { Ledger, type LedgerOptions } from './index.ts';

interface OpenedLedger {
  readonly ledger: Promise<Ledger>;
  users: number;
  closing?: Promise<void>;
}

/**
 * Sessions of one process share a folder's ledger. A second handle would wait on this thread for the write lock,
 * while the first held that lock and waited for this thread.
 */
const held = new Map<string, OpenedLedger>();

/** Opens the ledger at its first use, so that fetching a card touches no disk. */
export class LazyLedger {
  readonly #data: string;
  readonly #options: LedgerOptions;
  #held: OpenedLedger | undefined;
  #closed = false;

  constructor(data: string, options: LedgerOptions = {}) {
    this.#options = options;
    this.#data = resolve(data);
  }

  get exists(): boolean {
    return this.#held !== undefined || Ledger.existsIn(this.#data);
  }

  async open(): Promise<Ledger> {
    if (this.#closed) throw new TacetError('SESSION_CLOSED', 'This session is closed. Open another.');
    if (!this.#held) {
      const last = held.get(this.#data);
      const open = (): Promise<Ledger> => Ledger.open(this.#data, this.#options);
      this.#held = last && !last.closing ? last : { ledger: last?.closing?.then(open, open) ?? open(), users: 0 };
      this.#held.users++;
      held.set(this.#data, this.#held);
    }
    const mine = this.#held;
    return mine.ledger.catch((error) => {
      // The next call tries again, since the disk may have room by then.
      if (held.get(this.#data) === mine) held.delete(this.#data);
      if (this.#held === mine) this.#held = undefined;
      throw error;
    });
  }

  async close(): Promise<void> {
    const mine = this.#held;
    this.#closed = true;
    this.#held = undefined;
    if (!mine || --mine.users > 0) return;
    // A failure to open has been reported to whoever needed the ledger.
    mine.closing = mine.ledger.then(
      (ledger) => ledger.close(),
      () => {},
    );
    await mine.closing;
    if (held.get(this.#data) === mine) held.delete(this.#data);
  }
}
