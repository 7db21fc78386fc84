import { existsSync } from 'node:fs';
import { type FileHandle, open, rename, rm, statfs } from 'node:fs/promises';
import { constants } from 'node:os';
import { basename, dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { RootDatabase, RootDatabaseOptions } from 'lmdb';
import { syncFolder } from '../files/index.ts';
import { damageOf } from './damage.ts';
import { hasOtherUsers, openEnvironment } from './environment.ts';
import { tryLock } from './lock.ts';

/** Long enough for another process to convert a large file. */
const LOCK_PATIENCE_MS = 120_000;
/** Long enough for a process that only looked at the file to close it. */
const LEAVE_PATIENCE_MS = 2000;

/** Why a file cannot be used. The message is a clause about it, as in "it is empty". */
export class LmdbProblem extends Error {
  readonly kind: 'damaged' | 'in use' | 'full';

  constructor(kind: LmdbProblem['kind'], message: string) {
    super(message);
    this.kind = kind;
  }
}

export interface LmdbFile {
  readonly exists: boolean;
  open<V>(): Promise<RootDatabase<V, string>>;
  /**
   * Builds a new file and puts it in place at once, so a crash leaves the old one or the new one. No free page of the
   * old one survives, which is why this converts formats too. It refuses while another process has the file open.
   */
  rebuild<V>(fill: (fresh: RootDatabase<V, string>, old?: RootDatabase<V, string>) => Promise<void>): Promise<void>;
}

/** Runs `work` while no other process opens, creates or rebuilds the file. What `work` opens may stay open. */
export async function lockLmdb<T>(
  path: string,
  options: RootDatabaseOptions,
  work: (file: LmdbFile) => Promise<T>,
): Promise<T> {
  try {
    const release = await tryLock(dirname(path), basename(path), LOCK_PATIENCE_MS);
    if (!release) throw new LmdbProblem('in use', 'another process has been opening it for two minutes');
    try {
      return await work({
        exists: existsSync(path),
        open: () => openChecked(path, options),
        rebuild: (fill) => rebuild(path, options, fill),
      });
    } finally {
      await release();
    }
  } catch (error) {
    throw await commitFault(error, path);
  }
}

/** Handles what a failed write of `path` rejected with, and returns an `LmdbProblem` if the disk is full. */
export async function commitFault(error: unknown, path: string): Promise<unknown> {
  const { code, commitError } = error as { code?: string | number; commitError?: Promise<never> };
  // lmdb-js rejects this second promise as well, which would end the process if nothing handled it.
  commitError?.catch(() => {});
  const noRoom = (['ENOSPC', 'EDQUOT', 'EFBIG'] as const).some(
    (name) => code === name || code === constants.errno[name],
  );
  // LMDB reports a short write as EIO.
  const failedWrite = commitError !== undefined || code === constants.errno.EIO;
  if (!noRoom && !failedWrite) return error;
  const disk = await statfs(dirname(path)).catch(() => undefined);
  const full = noRoom || (disk && disk.bavail * disk.bsize < 1024 * 1024);
  return new LmdbProblem('full', full ? 'its disk is full' : 'a write failed, as on a disk that is full or faulty');
}

async function openChecked<V>(path: string, options: RootDatabaseOptions): Promise<RootDatabase<V, string>> {
  const damage = existsSync(path) && damageOf(path);
  if (damage) throw new LmdbProblem('damaged', `it ${damage}. Nothing was changed`);
  const db = await openEnvironment(path, options);
  if (db) return db as RootDatabase<V, string>;
  throw new LmdbProblem(
    'in use',
    `a process in another container has it open under the same process id as this one, ${process.pid}. ` +
      'Run this one inside that container (docker exec, kubectl exec), or let the two share a process namespace',
  );
}

async function rebuild<V>(
  path: string,
  options: RootDatabaseOptions,
  fill: (fresh: RootDatabase<V, string>, old?: RootDatabase<V, string>) => Promise<void>,
): Promise<void> {
  const draft = `${path}.new`;
  const discard = (): Promise<unknown> =>
    Promise.all([draft, `${draft}-lock`].map((each) => rm(each, { force: true })));
  const old = existsSync(path) ? await openChecked<V>(path, options) : undefined;
  try {
    if (old) await alone(old);
    await discard();
    const fresh = await openChecked<V>(draft, options);
    await fill(fresh, old).finally(() => fresh.close());
    if (old) await alone(old);
  } catch (error) {
    await discard();
    throw error;
  } finally {
    await old?.close();
  }
  // Windows renames nothing over an open file.
  const replaced = old && process.platform !== 'win32' ? await open(path, 'r+') : undefined;
  try {
    await rename(draft, path);
    await discard();
    await syncFolder(dirname(path));
    if (replaced) await blank(replaced).catch(() => {});
  } finally {
    await replaced?.close();
  }
}

async function alone(db: RootDatabase<unknown, string>): Promise<void> {
  for (const deadline = performance.now() + LEAVE_PATIENCE_MS; hasOtherUsers(db); await sleep(50)) {
    if (performance.now() < deadline) continue;
    throw new LmdbProblem(
      'in use',
      'it needs converting, and an earlier version of tacet has it open. Stop that one first',
    );
  }
}

/** Overwrites a file that has lost its last name, for the file systems that write in place. */
async function blank(file: FileHandle): Promise<void> {
  const { size, nlink } = await file.stat();
  if (nlink > 0) return;
  const zeros = Buffer.alloc(1024 * 1024);
  for (let at = 0; at < size; at += zeros.length) await file.write(zeros, 0, Math.min(zeros.length, size - at), at);
  await file.sync();
}
