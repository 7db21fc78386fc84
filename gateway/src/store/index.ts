/**
 * A gateway's state: one contract, kept in LMDB for a single node or in Redis for a fleet.
 * Both keep the bytes that they are given. `EncryptedStore` goes on top, and `openState` puts it there.
 */
import type { Logger } from '@tacet/runtime/log';
import type { Backend } from './backend.ts';
import type { Migration } from './migrate.ts';
import type { RedisSettings } from './redis.ts';

export { Cipher, OWNER_KEY } from './cipher.ts';
export { openEmbeddedStore, openStoreFile, STORE_FILE } from './embedded.ts';
export { EncryptedStore } from './encrypted.ts';
export { inspectFile } from './lmdb-file.ts';
export * from './store.ts';
export type { Backend, Migration };

/** Opens the store at a `redis://`, `rediss://`, `redis[s]+cluster://` or `redis[s]+sentinel://` URL. Needs Redis 7. */
export async function openRedisStore(url: string, logger: Logger, settings: RedisSettings = {}): Promise<Backend> {
  return (await import('./redis.ts')).openRedisStore(url, logger, settings);
}

/** Moves the embedded store in `dir` into an empty Redis. Safe to repeat. */
export async function migrateStore(
  dir: string,
  url: string,
  logger: Logger,
  settings: RedisSettings = {},
): Promise<Migration> {
  return (await import('./migrate.ts')).migrateStore(dir, url, logger, settings);
}
