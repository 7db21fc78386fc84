import { mkdirSync, realpathSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { damageOf } from './damage.ts';
import { hasOtherUsers, openEnvironment } from './environment.ts';

const heldHere = new Set<string>();

/**
 * Takes the lock `name` on a data folder, and resolves to what releases it, or to nothing after `patienceMs`.
 * The system releases it the moment its process dies. Node has no file locks, so a lock is an empty LMDB file, held by
 * whoever is its only reader.
 */
export async function tryLock(
  dir: string,
  name: string,
  patienceMs: number,
): Promise<(() => Promise<void>) | undefined> {
  mkdirSync(join(dir, 'locks'), { recursive: true, mode: 0o700 });
  const path = join(realpathSync(dir), 'locks', name);
  const deadline = performance.now() + patienceMs;
  do {
    if (!heldHere.has(path)) {
      heldHere.add(path);
      const release = await take(path).catch((error) => {
        heldHere.delete(path);
        throw error;
      });
      if (release) return () => release().finally(() => heldHere.delete(path));
      heldHere.delete(path);
    }
    // Two that try at once see each other, and both step back.
    await sleep(5 + Math.random() * 45);
  } while (performance.now() < deadline);
  return undefined;
}

async function take(path: string): Promise<(() => Promise<void>) | undefined> {
  if (statSync(path, { throwIfNoEntry: false })?.size && damageOf(path)) rmSync(path);
  const db = await openEnvironment(path, {});
  if (db && !hasOtherUsers(db)) return () => db.close();
  await db?.close();
  return undefined;
}
