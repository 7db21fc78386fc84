import { randomUUID } from 'node:crypto';
import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { encodeBundle, logPath, newTiles, parseCheckpoint, TILE_WIDTH, type Tile, tilePath } from '@tacet/shared/tlog';
import type { Snapshot } from './stored.ts';

/** Brings a folder up to this head, in the layout of c2sp.org/tlog-tiles. The checkpoint comes last, after all it needs. */
export async function writeTiles(log: Snapshot, logDir: string): Promise<void> {
  const folder = join(logDir, logPath(log.name));
  const file = join(folder, 'checkpoint');
  const found = await readFile(file, 'utf8').catch((error) => (error.code === 'ENOENT' ? '' : Promise.reject(error)));
  const old = found ? parseCheckpoint(found) : undefined;
  if (old && (old.size > log.size || !(await log.checkpoint(old.size)).startsWith(old.text))) {
    throw new TacetError('LOG_FORKED', `${folder} holds a log that this one does not extend. It is left as it is.`);
  }
  // Another node may have published any of the last sizes, and each has partial tiles of its own.
  let from = old?.size ?? 0;
  for (let size = Math.max(from + 1, log.size - 8); size <= log.size; from = size++) {
    for (const tile of newTiles(from, size)) {
      const path = join(folder, tilePath(tile));
      await writeWhole(path, await contentOf(log, tile));
      if (tile.width === TILE_WIDTH) await rm(`${path}.p`, { recursive: true, force: true });
    }
  }
  const checkpoint = await log.cosigned();
  if (checkpoint !== found) await writeWhole(file, checkpoint);
}

async function contentOf(log: Snapshot, { level, index, width }: Tile): Promise<Buffer> {
  if (level !== 'entries') return Buffer.concat((await log.tileHashes(level, index)).slice(0, width));
  return encodeBundle((await log.bundle(index)).slice(0, width).map(([entry]) => utf8(entry)));
}

async function writeWhole(path: string, content: string | Buffer): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const draft = `${path}.${randomUUID()}`;
  try {
    await writeFile(draft, content, { flush: true });
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}
