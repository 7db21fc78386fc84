import type { RootDatabase } from 'lmdb';
import { checkName } from './backend.ts';
import { type DumpPiece, type Expiry, type LogEntry, NEVER, type Table } from './store.ts';

// One LMDB database holds everything:
//   format               the format version, as decimal text
//   id, sealed           a random name for the store, and the mark that it has moved into Redis
//   restored             the mark that it may have lost writes, until its keys are retired
//   e/TABLE/KEY          expiry (float64) ‖ value
//   h/LOG                expiry ‖ first offset ‖ next offset ‖ bytes held (float64 each)
//   l/LOG<DEL>OFFSET     value
//   x/EXPIRY<key>        nothing: the e/ and h/ keys in order of expiry
const EXPIRY_BYTES = 8;
const DIGITS = 11;
const NOTHING = Buffer.alloc(0);

export const FORMAT_KEY = 'format';
export const RESTORED_KEY = 'restored';
export const SEAL_KEY = 'sealed';
export const HEADS = 'h/';
export const entryKey = (table: Table, key: string): string => `e/${table}/${checkName(key)}`;
export const headKey = (log: string): string => HEADS + checkName(log);

const sortable = (count: number): string => Math.max(0, Math.ceil(count)).toString(36).padStart(DIGITS, '0');
const itemKey = (head: string, offset: number): string => `l/${head.slice(HEADS.length)}\x7f${sortable(offset)}`;
const dueKey = (expiry: Expiry, key: string): string => `x/${sortable(expiry)}${key}`;

export interface Stored {
  readonly expiry: Expiry;
  readonly value: Buffer;
}

export interface Head {
  expiry: Expiry;
  first: number;
  next: number;
  bytes: number;
}

const decode = (raw: Buffer): Stored => ({ expiry: raw.readDoubleBE(0), value: raw.subarray(EXPIRY_BYTES) });

export const decodeHead = ({ expiry, value }: Stored): Head => ({
  expiry,
  first: value.readDoubleBE(0),
  next: value.readDoubleBE(8),
  bytes: value.readDoubleBE(16),
});

export const isLive = <T extends { expiry: Expiry }>(found: T | undefined): found is T =>
  found !== undefined && found.expiry > Date.now();

/** The stored format. All is synchronous, and whatever writes must run inside a transaction. */
export class Layout {
  readonly #db: RootDatabase<Buffer, string>;

  constructor(db: RootDatabase<Buffer, string>) {
    this.#db = db;
  }

  /** Finds expired entries too, until they are swept. */
  get(key: string): Stored | undefined {
    const raw = this.#db.getBinary(key);
    return raw && decode(raw);
  }

  set(key: string, value: Uint8Array, expiry: Expiry, before: Expiry = NEVER): void {
    const raw = Buffer.allocUnsafe(EXPIRY_BYTES + value.length);
    raw.writeDoubleBE(expiry);
    raw.set(value, EXPIRY_BYTES);
    this.#db.putSync(key, raw);
    if (expiry === before) return;
    if (before !== NEVER) this.#db.removeSync(dueKey(before, key));
    if (expiry !== NEVER) this.#db.putSync(dueKey(expiry, key), NOTHING);
  }

  remove(key: string, expiry: Expiry): void {
    this.#db.removeSync(key);
    if (expiry !== NEVER) this.#db.removeSync(dueKey(expiry, key));
  }

  /** Reads in pages, since a snapshot held for long would keep LMDB from reusing freed space. */
  *scan(prefix: string): Generator<Stored & { key: string }> {
    const end = `${prefix}\x7f`;
    for (let start = prefix, exclusiveStart = false; ; exclusiveStart = true) {
      const keys = [...this.#db.getKeys({ start, end, exclusiveStart, limit: 256 })];
      if (keys.length === 0) return;
      for (const key of keys) {
        start = key;
        const found = this.get(key);
        if (isLive(found)) yield { key: key.slice(prefix.length), ...found };
      }
    }
  }

  /** Reads one snapshot. Until it ends, the file grows by what others write. */
  *dump(tables: readonly Table[]): Generator<DumpPiece> {
    const transaction = this.#db.useReadTransaction();
    const range = (start: string, end: string): Iterable<{ key: string; value: Buffer }> =>
      this.#db.getRange({ start, end, transaction });
    try {
      for (const table of tables) {
        const prefix = entryKey(table, '');
        for (const { key, value } of range(prefix, `${prefix}\x7f`)) {
          const found = decode(value);
          if (isLive(found)) yield { table, key: key.slice(prefix.length), ...found };
        }
      }
      for (const { key, value } of range(HEADS, `${HEADS}\x7f`)) {
        const [log, { first, next, expiry }] = [key.slice(HEADS.length), decodeHead(decode(value))];
        if (expiry <= Date.now()) continue;
        yield { log, first, expiry };
        let offset = first;
        for (const item of range(itemKey(key, first), itemKey(key, next)))
          yield { log, offset: offset++, value: item.value };
      }
    } finally {
      transaction.done();
    }
  }

  head(key: string): Head | undefined {
    const found = this.get(key);
    return found && decodeHead(found);
  }

  setHead(key: string, head: Head, before: Expiry | undefined): void {
    const value = Buffer.allocUnsafe(24);
    value.writeDoubleBE(head.first, 0);
    value.writeDoubleBE(head.next, 8);
    value.writeDoubleBE(head.bytes, 16);
    this.set(key, value, head.expiry, before);
  }

  addItem(key: string, head: Head, value: Uint8Array): number {
    this.#db.putSync(itemKey(key, head.next), Buffer.from(value.buffer, value.byteOffset, value.length));
    head.bytes += value.length;
    return head.next++;
  }

  items(key: string, from: number, head: Head, maxBytes: number): LogEntry[] {
    const entries: LogEntry[] = [];
    let bytes = 0;
    for (let offset = Math.max(from, head.first); offset < head.next; offset++) {
      const value = this.#db.getBinary(itemKey(key, offset)) ?? NOTHING;
      bytes += value.length;
      if (bytes > maxBytes && entries.length > 0) break;
      entries.push({ offset, value });
    }
    return entries;
  }

  dropItems(key: string, head: Head, before: number): void {
    for (; head.first < Math.min(before, head.next); head.first++) {
      const item = itemKey(key, head.first);
      head.bytes -= this.#db.getBinaryFast(item)?.length ?? 0;
      this.#db.removeSync(item);
    }
  }

  due(limit: number): string[] {
    return [...this.#db.getKeys({ start: 'x/', end: dueKey(Date.now(), ''), limit })];
  }

  /** Removes about `budget` expired keys. True if there may be more. */
  sweep(budget: number): boolean {
    let left = budget;
    for (const due of this.due(budget)) {
      const key = due.slice('x/'.length + DIGITS);
      const head = key.startsWith(HEADS) ? this.head(key) : undefined;
      if (head) {
        const count = Math.min(Math.max(left, 0), head.next - head.first);
        this.dropItems(key, head, head.first + count);
        left -= count;
        if (head.first < head.next) {
          this.setHead(key, head, head.expiry);
          return true;
        }
      }
      this.#db.removeSync(key);
      this.#db.removeSync(due);
      left--;
    }
    return left <= 0;
  }
}
