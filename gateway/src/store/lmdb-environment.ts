import type { RootDatabase } from 'lmdb';
import { Listeners } from './listeners.ts';
import { Layout } from './lmdb-layout.ts';
import { Writer } from './lmdb-writer.ts';

const SWEEP_EVERY_MS = 1000;
const SWEEP_STEP = 500;

/** An open file, shared by this process's stores: LMDB forbids opening one twice in a process. */
export class Environment {
  readonly db: RootDatabase<Buffer, string>;
  readonly layout: Layout;
  readonly writer: Writer;
  readonly listeners = new Listeners();
  users = 0;
  closing: Promise<void> | undefined;
  readonly #sweeper = setTimeout(() => void this.#sweep(), SWEEP_EVERY_MS).unref();

  constructor(db: RootDatabase<Buffer, string>) {
    this.db = db;
    this.layout = new Layout(db);
    this.writer = new Writer(db);
  }

  async #sweep(): Promise<void> {
    try {
      let more = !this.closing && this.layout.due(1).length > 0;
      while (more && !this.closing) more = await this.writer.write(0, () => this.layout.sweep(SWEEP_STEP));
    } catch {
      // Reads skip what has expired, so a failed sweep can wait for the next.
    }
    if (!this.closing) this.#sweeper.refresh();
  }

  async close(): Promise<void> {
    clearTimeout(this.#sweeper);
    await this.writer.drain();
    await this.db.close();
  }
}
