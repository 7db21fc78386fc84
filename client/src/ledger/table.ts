import type { Database, RootDatabase } from 'lmdb';

export interface Bounds {
  readonly rows: number;
  /** Counted from a row's last write. */
  readonly ttlMs: number;
}

/** Each write clears at most this many old rows: more than it adds, and few enough to stay quick. */
const SWEEP = 8;

/** Rows that expire, and of which the oldest give way past a bound. Write only inside a transaction. */
export class Table<T> {
  readonly #rows: Database<readonly [writtenAt: number, value: T], string>;
  readonly #byAge: Database<null, [writtenAt: number, key: string]>;
  readonly #bounds: Bounds;

  constructor(root: RootDatabase, name: string, bounds: Bounds) {
    this.#rows = root.openDB({ name, encoding: 'json' });
    this.#byAge = root.openDB({ name: `${name}-by-age`, encoding: 'json' });
    this.#bounds = bounds;
  }

  get(key: string): T | undefined {
    const row = this.#rows.get(key);
    return row && !this.#expired(row[0]) ? row[1] : undefined;
  }

  /** Whether a row that is in use should be written again, to put off its expiry. */
  isAgeing(key: string): boolean {
    const row = this.#rows.get(key);
    return row !== undefined && Date.now() - row[0] > this.#bounds.ttlMs / 30;
  }

  *entries(prefix: string): Generator<[key: string, value: T]> {
    for (const { key, value } of this.#rows.getRange({ start: prefix, end: `${prefix}\x7f` })) {
      if (!this.#expired(value[0])) yield [key, value[1]];
    }
  }

  put(key: string, value: T): void {
    this.remove(key);
    const now = Date.now();
    this.#rows.putSync(key, [now, value]);
    this.#byAge.putSync([now, key], null);
    this.sweep(SWEEP);
  }

  remove(key: string): void {
    const row = this.#rows.get(key);
    if (!row) return;
    this.#rows.removeSync(key);
    this.#byAge.removeSync([row[0], key]);
  }

  /** Removes up to `limit` rows that are expired or past the bound. */
  sweep(limit: number): void {
    let excess = (this.#rows.getStats() as { entryCount: number }).entryCount - this.#bounds.rows;
    const doomed: string[] = [];
    for (const [writtenAt, key] of this.#byAge.getKeys({ limit })) {
      if (excess-- <= 0 && !this.#expired(writtenAt)) break;
      doomed.push(key);
    }
    for (const key of doomed) this.remove(key);
  }

  #expired(writtenAt: number): boolean {
    return Date.now() - writtenAt > this.#bounds.ttlMs;
  }
}
