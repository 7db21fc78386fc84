import { randomUUID } from 'node:crypto';
import type { BigIntStats } from 'node:fs';
import { open, realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { writePrivate } from './plain.ts';

const FILE = 'origin.json';

/**
 * - `unmarked`: the folder is new, or older than marks.
 * - `original`: the very folder that was marked, wherever on its disk it has been moved to.
 * - `copy`: its original is still there, or it has been put in its original's place, as a restore does.
 * - `relocated`: its files are copies, and the original is gone or out of sight. A move to another disk or machine
 *   looks so, and so does a backup that is restored under another path.
 */
export type Origin = 'unmarked' | 'original' | 'copy' | 'relocated';

interface Mark {
  readonly version: 1;
  /** The same in a folder and in all its copies. */
  readonly id: string;
  readonly path: string;
  /** The stamp of the file that holds this mark. */
  readonly stamp: string;
}

/**
 * What a rename keeps and no copy can. Inode numbers are reused, hence the time of birth.
 * The device number is left out, since it changes from one mount to the next.
 */
const fileStamp = ({ ino, birthtimeNs }: BigIntStats): string => `${ino}:${birthtimeNs}`;

async function readMark(dir: string): Promise<(Partial<Mark> & { intact: boolean }) | undefined> {
  const file = await open(join(dir, FILE)).catch(() => undefined);
  if (!file) return undefined;
  try {
    const mark: Mark = JSON.parse(await file.readFile('utf8'));
    return { ...mark, intact: mark.stamp === fileStamp(await file.stat({ bigint: true })) };
  } catch {
    return { intact: false };
  } finally {
    await file.close();
  }
}

/** Writes nothing. A snapshot of a whole disk or machine passes for the original. */
export async function folderOrigin(dir: string): Promise<Origin> {
  const mark = await readMark(dir);
  if (!mark) return 'unmarked';
  if (mark.intact) return 'original';
  return !mark.path || (await readMark(mark.path))?.id === mark.id ? 'copy' : 'relocated';
}

/**
 * Makes this folder the original from now on, so first deal with what `folderOrigin` found.
 * Each mark is a new file. So a backup from before the last mark is noticed even if it is written over the files in place.
 */
export async function markOrigin(dir: string): Promise<void> {
  const id = (await readMark(dir))?.id ?? randomUUID();
  await writePrivate(join(dir, FILE), async (file) => {
    const stamp = fileStamp(await file.stat({ bigint: true }));
    return JSON.stringify({ version: 1, id, path: await realpath(dir), stamp } satisfies Mark);
  });
}
