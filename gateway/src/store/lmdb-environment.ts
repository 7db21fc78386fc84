import { dirname } from 'node:path';
import { folderOrigin, markOrigin } from '@tacet/runtime/files';
import { Listeners, STORE_FORMAT } from './backend.ts';
import { type Db, formatOf, lastTransaction, witnessOf } from './lmdb-file.ts';
import { Layout } from './lmdb-layout.ts';
import { Writer } from './lmdb-writer.ts';
import type { Witness } from './witness.ts';

const SWEEP_EVERY_MS = 1000;
const SWEEP_STEP = 500;

/** An open file, shared by this process's stores: LMDB forbids opening one twice in a process. */
export class Environment {
  readonly db: Db;
  readonly format: number;
  readonly layout: Layout;
  readonly writer: Writer;
  readonly listeners = new Listeners();
  users = 0;
  closing: Promise<void> | undefined;
  readonly #path: string;
  readonly #witness: Witness<number>;
  readonly #sweeper = setTimeout(() => void this.#sweep(), SWEEP_EVERY_MS).unref();

  constructor(path: string, db: Db) {
    this.#path = path;
    this.#witness = witnessOf(path);
    this.format = formatOf(db);
    this.db = db;
    this.layout = new Layout(db);
    this.writer = new Writer(db, () => this.#witness.write(lastTransaction(db)));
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
    this.#witness.close();
    // A backup taken while it was open now has an old mark. Without room for a new one, the last still holds.
    if (this.format === STORE_FORMAT && (await folderOrigin(dirname(this.#path))) === 'original') {
      await markOrigin(dirname(this.#path)).catch(() => {});
    }
  }
}
