import { createHmac } from 'node:crypto';
import type { DataKey } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import type { Database, RootDatabase } from 'lmdb';

interface Bounds {
  readonly rows: number;
  /** Counted from a row's last write. */
  readonly ttlMs: number;
}

/** Each write clears at most this many old rows: more than it adds, and few enough to stay quick. */
const SWEEP = 8;
/** Rows whose keys begin with the same `keyPart` lie together. */
const GROUP_CHARS = 22;
const TIME_BYTES = 8;
const MAX_UNSAVED_ROWS = 2000;

/**
 * Encrypted rows that expire, and of which the oldest give way past a bound. Write only inside `Ledger.write`.
 * On disk a row lies under a keyed hash of its key, and is its time of writing (float64) ‖ sealed JSON `[key, value]`.
 */
export class LedgerTable<T> {
  /** While set, changes go to memory alone. */
  diskIsFull = false;
  readonly name: string;
  readonly #rows: Database<Buffer, string>;
  readonly #byAge: Database<null, [writtenAt: number, id: string]>;
  readonly #bounds: Bounds;
  readonly #key: DataKey;
  readonly #hashKey: Uint8Array;
  /** What the disk had no room for. A removed row has no value. */
  readonly #unsaved = new Map<string, { readonly value?: T }>();

  constructor(root: RootDatabase, name: string, key: DataKey, bounds: Bounds) {
    this.name = name;
    this.#rows = root.openDB({ name, encoding: 'binary' });
    this.#byAge = root.openDB({ name: `${name}-by-age`, encoding: 'json' });
    this.#bounds = bounds;
    this.#key = key;
    this.#hashKey = key.derive(`names of ${name}`);
  }

  get(key: string): T | undefined {
    const unsaved = this.#unsaved.get(key);
    if (unsaved) return unsaved.value;
    const id = this.#idOf(key);
    const row = this.#rows.getBinary(id);
    return row && !this.#expired(row.readDoubleBE()) ? this.#open(id, row)[1] : undefined;
  }

  /** Whether a row that is in use should be written again, to put off its expiry. */
  isAgeing(key: string): boolean {
    const row = this.#rows.getBinary(this.#idOf(key));
    return row !== undefined && Date.now() - row.readDoubleBE() > this.#bounds.ttlMs / 30;
  }

  /** In no set order. */
  *entries(prefix: string): Generator<[key: string, value: T]> {
    const start = prefix.length < GROUP_CHARS ? '' : this.#hash(prefix.slice(0, GROUP_CHARS));
    for (const { key: id, value: row } of this.#rows.getRange({ start, end: `${start}\x7f` })) {
      if (this.#expired(row.readDoubleBE())) continue;
      const [key, value] = this.#open(id, row);
      if (key.startsWith(prefix) && !this.#unsaved.has(key)) yield [key, value];
    }
    for (const [key, { value }] of [...this.#unsaved]) {
      if (key.startsWith(prefix) && value !== undefined) yield [key, value];
    }
  }

  put(key: string, value: T, writtenAt = Date.now()): void {
    if (this.#keptInMemory(key, { value })) return;
    const id = this.#idOf(key);
    const time = Buffer.alloc(TIME_BYTES);
    time.writeDoubleBE(writtenAt);
    const sealed = this.#key.seal(Buffer.from(JSON.stringify([key, value])), `${this.name}/${id}`);
    this.#drop(id);
    this.#rows.putSync(id, Buffer.concat([time, sealed]));
    this.#byAge.putSync([writtenAt, id], null);
    this.sweep(SWEEP);
  }

  remove(key: string): void {
    if (!this.#keptInMemory(key, {})) this.#drop(this.#idOf(key));
  }

  /** Removes up to `limit` rows that are expired or past the bound. */
  sweep(limit: number): void {
    let excess = (this.#rows.getStats() as { entryCount: number }).entryCount - this.#bounds.rows;
    const doomed: string[] = [];
    for (const [writtenAt, id] of this.#byAge.getKeys({ limit })) {
      if (excess-- <= 0 && !this.#expired(writtenAt)) break;
      doomed.push(id);
    }
    for (const id of doomed) this.#drop(id);
  }

  /** Writes what is kept in memory. Call the result once that is committed. */
  writeUnsaved(): () => void {
    const written = [...this.#unsaved];
    for (const [key, { value }] of written) value === undefined ? this.remove(key) : this.put(key, value);
    const pending = written.map(([key]) => [key, this.#unsaved.get(key)] as const);
    return () => {
      for (const [key, row] of pending) if (this.#unsaved.get(key) === row) this.#unsaved.delete(key);
    };
  }

  /** A row that is in memory changes there too, since reads look there first. */
  #keptInMemory(key: string, row: { readonly value?: T }): boolean {
    if (this.#unsaved.delete(key) || this.diskIsFull) this.#unsaved.set(key, row);
    const [oldest = ''] = this.#unsaved.keys();
    if (this.#unsaved.size > MAX_UNSAVED_ROWS) this.#unsaved.delete(oldest);
    return this.diskIsFull;
  }

  #drop(id: string): void {
    const row = this.#rows.getBinary(id);
    if (!row) return;
    this.#rows.removeSync(id);
    this.#byAge.removeSync([row.readDoubleBE(), id]);
  }

  #open(id: string, row: Buffer): [key: string, value: T] {
    const text = this.#key.open(row.subarray(TIME_BYTES), `${this.name}/${id}`);
    if (text) return JSON.parse(text.toString());
    throw new TacetError('DATA_UNUSABLE', 'A row of conversations.mdb is damaged. Put back a copy of the file.');
  }

  #idOf(key: string): string {
    return this.#hash(key.slice(0, GROUP_CHARS)) + this.#hash(key);
  }

  #hash(text: string): string {
    return createHmac('sha256', this.#hashKey).update(text).digest('base64url').slice(0, 22);
  }

  #expired(writtenAt: number): boolean {
    return Date.now() - writtenAt > this.#bounds.ttlMs;
  }
}
