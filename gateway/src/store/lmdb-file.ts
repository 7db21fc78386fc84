import { dirname } from 'node:path';
import { folderOrigin, markOrigin } from '@tacet/runtime/files';
import { type LmdbFile, LmdbProblem, lockLmdb } from '@tacet/runtime/lmdb';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { RootDatabase, RootDatabaseOptions } from 'lmdb';
import { checkFormat, MOVED, STORE_FORMAT } from './backend.ts';
import { Bookmark } from './bookmark.ts';
import type { Cipher } from './cipher.ts';
import { entryKey, FORMAT_KEY, HEADS, headKey, Layout, RESTORED_KEY, SEAL_KEY } from './lmdb-layout.ts';
import { TABLES } from './store.ts';

export type Db = RootDatabase<Buffer, string>;

const OPTIONS: RootDatabaseOptions = { encoding: 'binary' };
const CHANGES_PER_COMMIT = 10_000;
const BYTES_PER_COMMIT = 16 * 1024 * 1024;

export const bookmarkOf = (path: string): Bookmark<number> => new Bookmark(`${path}-seen`);
export const lastTransaction = (db: Db): number =>
  (db as unknown as { env: { info(): { lastTxnId: number } } }).env.info().lastTxnId;
export const formatOf = (db: Db): number => checkFormat(String(db.getBinary(FORMAT_KEY)), 'The embedded store');

/** Opens the file, makes it if need be, and flags it with `RESTORED_KEY` if it may have lost writes. */
export function openFile(path: string): Promise<Db> {
  return lockLmdb(path, OPTIONS, async (file) => {
    if (!file.exists) await file.rebuild<Buffer>(async (fresh) => void (await fresh.put(FORMAT_KEY, currentFormat())));
    const bookmark = bookmarkOf(path);
    const seen = bookmark.read() ?? 0;
    const db = await file.open<Buffer>();
    try {
      const origin = await folderOrigin(dirname(path));
      // Format 1 knew no marks. So it is a backup exactly if its folder has since been marked.
      const old = formatOf(db) < STORE_FORMAT;
      const restored = old
        ? origin !== 'unmarked'
        : file.exists && (origin !== 'original' || lastTransaction(db) < seen);
      if (restored) await db.put(RESTORED_KEY, Buffer.alloc(1));
      if (old) return db;
      // A folder that is marked already can do without a new mark, and so opens on a full disk.
      await markOrigin(dirname(path)).catch((error) => origin === 'original' || Promise.reject(error));
      bookmark.write(lastTransaction(db));
      return db;
    } catch (error) {
      await db.close();
      throw error;
    } finally {
      bookmark.close();
    }
  }).catch((error) => Promise.reject(openFault(path, error)));
}

/** Converts a closed file of format 1 into a new one, so that no page of plain text is left. */
export function convertFile(path: string, cipher: Cipher): Promise<void> {
  return lockLmdb(path, OPTIONS, async (file) => {
    if (await isCurrent(file)) return;
    await file.rebuild<Buffer>((fresh, old) => copySealed(old as Db, fresh, cipher));
    const bookmark = bookmarkOf(path);
    bookmark.write(0);
    bookmark.close();
    await markOrigin(dirname(path));
  }).catch((error) => Promise.reject(openFault(path, error)));
}

const currentFormat = (): Buffer => Buffer.from(String(STORE_FORMAT));

async function isCurrent(file: LmdbFile): Promise<boolean> {
  const db = await file.open<Buffer>();
  try {
    return formatOf(db) === STORE_FORMAT;
  } finally {
    await db.close();
  }
}

async function copySealed(old: Db, fresh: Db, cipher: Cipher): Promise<void> {
  const [from, to] = [new Layout(old), new Layout(fresh)];
  /** Yields the size of each thing that it copies, so that the work can be cut into transactions. */
  function* copy(): Generator<number> {
    for (const table of TABLES) {
      for (const entry of from.scan(entryKey(table, ''))) {
        const { key, value } = cipher.needsSealing(table, entry) ? cipher.seal(table, entry.key, entry.value) : entry;
        to.set(entryKey(table, key), value, entry.expiry);
        yield value.length;
      }
    }
    for (const { key: log } of from.scan(HEADS)) {
      const id = headKey(log);
      const before = from.head(id);
      if (!before) continue;
      const head = { ...before, next: before.first, bytes: 0 };
      while (head.next < before.next) {
        for (const { value } of from.items(id, head.next, before, 0)) {
          to.addItem(id, head, cipher.sealItem(log, value));
          yield value.length;
        }
      }
      to.setHead(id, head, undefined);
    }
    for (const key of ['id', RESTORED_KEY]) {
      const value = old.getBinary(key);
      if (value) fresh.putSync(key, value);
    }
    fresh.putSync(FORMAT_KEY, currentFormat());
  }
  const steps = copy();
  const commit = (): boolean => {
    for (let [changes, bytes] = [0, 0]; changes < CHANGES_PER_COMMIT && bytes < BYTES_PER_COMMIT; changes++) {
      const step = steps.next();
      if (step.done) return false;
      bytes += step.value;
    }
    return true;
  };
  while (await fresh.transaction(commit));
}

export function openFault(path: string, error: unknown): TacetError {
  if (error instanceof TacetError) return error;
  const kind = error instanceof LmdbProblem ? error.kind : 'other';
  const [code, cure] = (
    {
      damaged: [
        'STORE_DAMAGED',
        ' Put back a backup with tacet restore, or move it away to start with an empty store.',
      ],
      'in use': ['STORE_IN_USE', ''],
      full: ['STORE_UNAVAILABLE', ' Make room.'],
      other: ['STORE_UNAVAILABLE', ' Give --data a local folder that this user can write to.'],
    } as const
  )[kind];
  return new TacetError(code, `Cannot open the store ${path}: ${messageOf(error)}.${cure}`, { cause: error });
}

/** Checks a file as `openFile` would, and reads one setting. It changes nothing. */
export function inspectFile(path: string, setting: string): Promise<Uint8Array | undefined> {
  return lockLmdb(path, OPTIONS, async (file) => {
    const db = await file.open<Buffer>();
    try {
      formatOf(db);
      if (db.doesExist(SEAL_KEY)) throw new TacetError('STORE_MOVED', `Cannot use the store ${path}: ${MOVED}`);
      return new Layout(db).get(entryKey('settings', setting))?.value;
    } finally {
      await db.close();
    }
  }).catch((error) => Promise.reject(openFault(path, error)));
}
