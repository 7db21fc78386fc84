import { randomUUID } from 'node:crypto';
import { mkdirSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { folderOrigin, markOrigin } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import { type Backend, countFailures, Listeners, MOVED, type Recover, STORE_FORMAT, unavailable } from './backend.ts';
import type { Bookmark } from './bookmark.ts';
import type { Cipher } from './cipher.ts';
import { bookmarkOf, convertFile, type Db, formatOf, lastTransaction, openFault, openFile } from './lmdb-file.ts';
import { decodeHead, entryKey, HEADS, headKey, isLive, Layout, RESTORED_KEY, SEAL_KEY } from './lmdb-layout.ts';
import { Writer } from './lmdb-writer.ts';
import type { DumpPiece, Expiry, LogEntry, LogLimits, LogPiece, LogSpan, Table } from './store.ts';

/** The embedded store's file in the data folder. */
export const STORE_FILE = 'store.mdb';

const environments = new Map<string, Promise<Environment>>();

export class EmbeddedStore implements Backend {
  readonly fleet = false;
  readonly #path: string;
  readonly #environment: Environment;
  readonly #subscriptions = new Set<() => void>();
  #closed = false;

  constructor(path: string, environment: Environment) {
    this.#path = path;
    this.#environment = environment;
    environment.users++;
    countFailures(0);
  }

  get #layout(): Layout {
    if (this.#closed) throw unavailable('it is closed.');
    return this.#environment.layout;
  }

  /** Whatever a caller can get wrong is checked out here, since a change that throws fails its whole batch. */
  #write<T>(bytes: number, change: (layout: Layout) => T): Promise<T> {
    const layout = this.#layout;
    return this.#environment.writer.write(bytes, () => change(layout));
  }

  async get(table: Table, key: string): Promise<Uint8Array | undefined> {
    const found = this.#layout.get(entryKey(table, key));
    return isLive(found) ? found.value : undefined;
  }

  async put(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<void> {
    const id = entryKey(table, key);
    await this.#write(value.length, (layout) => layout.set(id, value, expiry, layout.get(id)?.expiry));
  }

  async putIfAbsent(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<Uint8Array | undefined> {
    const id = entryKey(table, key);
    return await this.#write(value.length, (layout) => {
      const found = layout.get(id);
      const before = found?.expiry;
      if (isLive(found)) return found.value;
      layout.set(id, value, expiry, before);
      return undefined;
    });
  }

  async replace(table: Table, key: string, expected: Uint8Array, value: Uint8Array, expiry: Expiry): Promise<boolean> {
    const id = entryKey(table, key);
    return await this.#write(value.length, (layout) => {
      const found = layout.get(id);
      if (!isLive(found) || !found.value.equals(expected)) return false;
      layout.set(id, value, expiry, found.expiry);
      return true;
    });
  }

  async delete(table: Table, key: string): Promise<void> {
    const id = entryKey(table, key);
    await this.#write(0, (layout) => {
      const found = layout.get(id);
      if (found) layout.remove(id, found.expiry);
    });
  }

  async *entries(table: Table): AsyncIterable<{ key: string; value: Uint8Array; expiry: Expiry }> {
    for (const entry of this.#layout.scan(entryKey(table, ''))) {
      yield entry;
      if (this.#closed) throw unavailable('it is closed.');
    }
  }

  async append(log: string, value: Uint8Array, limits: LogLimits): Promise<number | undefined> {
    const id = headKey(log);
    return await this.#write(value.length, (layout) => {
      const found = layout.head(id);
      const head = isLive(found) ? found : { expiry: limits.expiry, first: 0, next: 0, bytes: 0 };
      if (head.next - head.first >= limits.entries || head.bytes + value.length > limits.bytes) return undefined;
      if (found && found !== head) layout.dropItems(id, found, found.next);
      const offset = layout.addItem(id, head, value);
      layout.setHead(id, { ...head, expiry: limits.expiry }, found?.expiry);
      return offset;
    });
  }

  async read(log: string, offset: number, maxBytes: number): Promise<LogEntry[]> {
    const id = headKey(log);
    const head = this.#layout.head(id);
    return isLive(head) ? this.#layout.items(id, offset, head, maxBytes) : [];
  }

  async trim(log: string, offset: number): Promise<void> {
    const id = headKey(log);
    await this.#write(0, (layout) => {
      const head = layout.head(id);
      if (!head || offset <= head.first) return;
      layout.dropItems(id, head, offset);
      layout.setHead(id, head, head.expiry);
    });
  }

  async startLog({ log, first, expiry }: LogPiece): Promise<number> {
    const id = headKey(log);
    return await this.#write(0, (layout) => {
      const found = layout.head(id);
      if (found && found.expiry > Date.now()) return found.next;
      if (found) layout.dropItems(id, found, found.next);
      layout.setHead(id, { expiry, first, next: first, bytes: 0 }, found?.expiry);
      return first;
    });
  }

  async *dump(tables: readonly Table[]): AsyncIterable<DumpPiece> {
    yield* this.#layout.dump(tables);
  }

  get format(): number {
    return this.#environment.format;
  }

  async convert(cipher: Cipher): Promise<Backend> {
    if (this.format === STORE_FORMAT) return this;
    await this.close();
    await convertFile(this.#path, cipher);
    return openEmbeddedStore(dirname(this.#path));
  }

  /** A file can be put back only while it is closed, so once is enough. */
  async watch(recover: Recover): Promise<void> {
    const { db } = this.#environment;
    if (!db.doesExist(RESTORED_KEY)) return;
    await recover();
    await this.#write(0, () => db.removeSync(RESTORED_KEY));
  }

  /** Every live log. */
  *logs(): Iterable<LogSpan> {
    for (const found of this.#layout.scan(HEADS)) yield { log: found.key, ...decodeHead(found) };
  }

  /** A random name for this store, made on first use. */
  id(): Promise<string> {
    const { db, writer } = this.#environment;
    return writer.writeEvenIfSealed(() => {
      if (!db.doesExist('id')) db.putSync('id', Buffer.from(randomUUID()));
      return String(db.getBinary('id'));
    });
  }

  get sealed(): boolean {
    return this.#environment.db.doesExist(SEAL_KEY);
  }

  /** A sealed store takes no writes from any process. */
  async seal(sealed: boolean): Promise<void> {
    const { db, writer } = this.#environment;
    await writer.writeEvenIfSealed(() => (sealed ? db.putSync(SEAL_KEY, Buffer.alloc(1)) : db.removeSync(SEAL_KEY)));
  }

  async publish(channel: string, message: Uint8Array): Promise<boolean> {
    return this.#environment.listeners.deliver(channel, message);
  }

  async subscribe(channel: string, listener: (message: Uint8Array) => void): Promise<() => void> {
    const remove = this.#environment.listeners.add(channel, listener);
    this.#subscriptions.add(remove);
    return () => {
      this.#subscriptions.delete(remove);
      remove();
    };
  }

  async ping(): Promise<void> {
    await this.#write(0, () => this.#environment.db.putSync('ping', Buffer.alloc(1)));
  }

  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    for (const remove of this.#subscriptions) remove();
    const environment = this.#environment;
    if (--environment.users > 0) return environment.writer.drain();
    environment.closing = environment.close().finally(() => environments.delete(this.#path));
    await environment.closing;
  }
}

/** Opens the store in the folder `dir`, and creates both if need be. Other processes may have it open too. */
export async function openEmbeddedStore(dir: string): Promise<Backend> {
  const store = await openStoreFile(dir);
  if (!store.sealed) return store;
  await store.close();
  throw new TacetError('STORE_MOVED', `Cannot use the store in ${dir}: ${MOVED}`);
}

/** Opens a sealed store too. */
export async function openStoreFile(dir: string): Promise<EmbeddedStore> {
  const path = pathIn(dir);
  for (;;) {
    const opening = environments.get(path) ?? openFile(path).then((db) => new Environment(path, db));
    environments.set(path, opening);
    const environment = await opening.catch((error) => {
      if (environments.get(path) === opening) environments.delete(path);
      throw error;
    });
    if (!environment.closing) return new EmbeddedStore(path, environment);
    await environment.closing;
  }
}

function pathIn(dir: string): string {
  try {
    mkdirSync(dir, { recursive: true, mode: 0o700 });
    return join(realpathSync(dir), STORE_FILE);
  } catch (error) {
    throw openFault(join(dir, STORE_FILE), error);
  }
}

const SWEEP_EVERY_MS = 1000;
const SWEEP_STEP = 500;

/** An open file, shared by this process's stores: LMDB forbids opening one twice in a process. */
class Environment {
  readonly db: Db;
  readonly format: number;
  readonly layout: Layout;
  readonly writer: Writer;
  readonly listeners = new Listeners();
  users = 0;
  closing: Promise<void> | undefined;
  readonly #path: string;
  readonly #bookmark: Bookmark<number>;
  readonly #sweeper = setTimeout(() => void this.#sweep(), SWEEP_EVERY_MS).unref();

  constructor(path: string, db: Db) {
    this.#path = path;
    this.#bookmark = bookmarkOf(path);
    this.format = formatOf(db);
    this.db = db;
    this.layout = new Layout(db);
    this.writer = new Writer(db, () => this.#bookmark.write(lastTransaction(db)));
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
    this.#bookmark.close();
    // A backup taken while it was open now has an old mark. Without room for a new one, the last still holds.
    if (this.format === STORE_FORMAT && (await folderOrigin(dirname(this.#path))) === 'original') {
      await markOrigin(dirname(this.#path)).catch(() => {});
    }
  }
}
