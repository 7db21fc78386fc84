import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from '@tacet/runtime/log';
import { TacetError } from '@tacet/shared/errors';
import { storeFault } from './backend.ts';
import { type EmbeddedStore, openStoreFile, STORE_FILE } from './embedded.ts';
import { connectRedis, type RedisSettings, type RedisStore } from './redis.ts';
import { type RedisClient, scanKeys } from './redis-client.ts';
import { FORMAT_KEY, MIGRATION_KEY, PING_KEY, SEEN_PREFIX } from './redis-layout.ts';
import { TABLES } from './store.ts';

const WRITES_AT_ONCE = 256;
const LOG_PAGE_BYTES = 1024 * 1024;
const BOOKKEEPING = [FORMAT_KEY, MIGRATION_KEY, PING_KEY];

export interface Migration {
  /** False if an earlier run had finished the move, and so nothing was touched. */
  readonly moved: boolean;
  readonly entries: number;
  readonly logs: number;
}

/**
 * Only one of the two stores is ever usable, or a token could be spent in each. So the embedded store is sealed
 * before it is read, and Redis is marked as unfinished until it holds everything.
 */
export async function migrateStore(
  dir: string,
  url: string,
  logger: Logger,
  settings: RedisSettings,
): Promise<Migration> {
  if (!existsSync(join(dir, STORE_FILE))) {
    throw new TacetError('CONFIG_ERROR', `There is no store in ${dir}. Give --data the gateway's data folder.`);
  }
  const source = await openStoreFile(dir);
  let target: RedisStore | undefined;
  try {
    const { client, store } = await connectRedis(url, logger, settings);
    target = store;
    return await move(source, store, client);
  } catch (error) {
    throw storeFault(error);
  } finally {
    await Promise.all([source.close(), target?.close()]);
  }
}

async function move(source: EmbeddedStore, target: RedisStore, client: RedisClient): Promise<Migration> {
  const id = await source.id();
  const [copying, done] = [`copying ${id}`, `done ${id}`];
  const mark = await client.get(MIGRATION_KEY);
  // The fleet has gone on since: copying again would bring back what it has removed.
  if (mark === done) return { moved: false, entries: 0, logs: 0 };
  if (mark === copying) {
    for await (const keys of dataKeys(client)) await Promise.all(keys.map((key) => client.unlink(key)));
  } else {
    const empty = (await dataKeys(client).next()).done;
    if (!empty || !(await client.set(MIGRATION_KEY, copying, 'NX'))) {
      throw new TacetError('STORE_NOT_EMPTY', "This Redis holds another gateway's data. Use an empty database.");
    }
  }
  const wasSealed = source.sealed;
  await source.seal(true);
  let counts: Omit<Migration, 'moved'>;
  try {
    await client.set(FORMAT_KEY, source.format);
    counts = { entries: await copyEntries(source, target), logs: await copyLogs(source, target) };
  } catch (error) {
    await source.seal(wasSealed);
    throw error;
  }
  await client.set(MIGRATION_KEY, done);
  return { moved: true, ...counts };
}

async function* dataKeys(client: RedisClient): AsyncGenerator<string[]> {
  for await (const page of scanKeys(client, 'tacet:*')) {
    const keys = page.filter((key) => !BOOKKEEPING.includes(key) && !key.startsWith(SEEN_PREFIX));
    if (keys.length > 0) yield keys;
  }
}

async function copyEntries(source: EmbeddedStore, target: RedisStore): Promise<number> {
  let count = 0;
  const writes: (() => Promise<void>)[] = [];
  const flush = (): Promise<unknown> => Promise.all(writes.splice(0).map((write) => write()));
  for (const table of TABLES) {
    for await (const { key, value, expiry } of source.entries(table)) {
      count++;
      if (writes.push(() => target.put(table, key, value, expiry)) === WRITES_AT_ONCE) await flush();
    }
  }
  await flush();
  return count;
}

async function copyLogs(source: EmbeddedStore, target: RedisStore): Promise<number> {
  let count = 0;
  for (const span of source.logs()) {
    count++;
    await target.startLog(span);
    const limits = { entries: Number.POSITIVE_INFINITY, bytes: Number.POSITIVE_INFINITY, expiry: span.expiry };
    for (let offset = span.first; offset < span.next; ) {
      const page = (await source.read(span.log, offset, LOG_PAGE_BYTES)).slice(0, WRITES_AT_ONCE);
      // The log has just expired.
      if (page.length === 0) break;
      // One connection carries these, so they keep their order.
      await Promise.all(page.map(({ value }) => target.append(span.log, value, limits)));
      offset += page.length;
    }
  }
  return count;
}
