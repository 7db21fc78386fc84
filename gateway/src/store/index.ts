/** A gateway's state: one contract, kept in LMDB for a single node or in Redis for a fleet. */
import type { Logger } from '@tacet/runtime/log';
import type { Migration } from './migrate.ts';
import type { Store } from './store.ts';

export { openEmbeddedStore, STORE_FILE } from './embedded.ts';
export * from './store.ts';

/** Opens the store at a `redis://`, `rediss://`, `redis+cluster://` or `rediss+cluster://` URL. Needs Redis 7. */
export async function openRedisStore(url: string, logger: Logger): Promise<Store> {
  return (await import('./redis.ts')).openRedisStore(url, logger);
}

/** Moves the embedded store in `dir` into an empty Redis. Safe to repeat. */
export async function migrateStore(dir: string, url: string, logger: Logger): Promise<Migration> {
  return (await import('./migrate.ts')).migrateStore(dir, url, logger);
}
