import { closeSync, existsSync, fstatSync, openSync, rmSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import type { RootDatabase, RootDatabaseOptions } from 'lmdb';

/** What LMDB's table of readers and the two first pages of a file take, and more. */
const ROOM_BYTES = 16 * 1024;

/** Opens an LMDB file. Resolves to nothing if a process in another container has it open under this process's id. */
export async function openEnvironment(path: string, options: RootDatabaseOptions): Promise<RootDatabase | undefined> {
  const { open } = await import('lmdb');
  reserve(`${path}-lock`);
  const db = open(path, {
    ...options,
    noSubdir: true,
    permissionsMode: 0o600,
    // With it, other processes see a commit before it is on disk, and after a failed one `close` never ends.
    overlappingSync: false,
    // An event-turn batch has a promise that nobody can handle, so a failed commit would end the process.
    eventTurnBatching: false,
  } as RootDatabaseOptions);
  try {
    // The first read locks the byte of the lock file that has this process's number.
    db.useReadTransaction().done();
    return db;
  } catch (error) {
    await db.close();
    // lmdb-js drops LMDB's error here, and trips over the missing transaction.
    if (error instanceof TypeError || (error as { code?: number }).code === constants.errno.EAGAIN) return undefined;
    throw error;
  }
}

/** LMDB maps a lock file full of holes, and on a full disk its first write there would be a SIGBUS. */
function reserve(path: string): void {
  if (existsSync(path)) return;
  const fd = openSync(path, 'a', 0o600);
  try {
    if (fstatSync(fd).size === 0) writeFileSync(fd, Buffer.alloc(ROOM_BYTES));
  } catch (error) {
    rmSync(path, { force: true });
    throw error;
  } finally {
    closeSync(fd);
  }
}

/** Whether a live process other than this one has read from the file and not closed it. */
export function hasOtherUsers(db: RootDatabase): boolean {
  db.readerCheck();
  return [...db.readerList().matchAll(/^\s*(\d+) /gm)].some(([, pid]) => Number(pid) !== process.pid);
}
