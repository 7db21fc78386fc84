import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@tacet/runtime/log';
import { TacetError } from '@tacet/shared/errors';
import { CONVERTING, STORE_FORMAT } from './backend.ts';
import type { Cipher, CipherEntry } from './cipher.ts';
import { primaries, type RedisClient, scanKeys } from './redis-client.ts';
import { AUDIT_QUEUE, CONVERTER_KEY, FORMAT_KEY, logKey, SEAL_ITEM } from './redis-layout.ts';
import { type Expiry, type Store, TABLES, type Table } from './store.ts';

const LEASE_MS = 15_000;
const AT_ONCE = 256;
const LOG_PAGE_BYTES = 1024 * 1024;

export interface Conversion {
  readonly client: RedisClient;
  readonly store: Store;
  readonly cipher: Cipher;
  /** A pattern for the channels on which this gateway's nodes listen. */
  readonly channels: string;
  readonly logger: Logger;
}

/** Encrypts a store of format 1 where it lies. One process does it while others wait, and any can finish it. */
export async function convertRedis(conversion: Conversion): Promise<void> {
  const { client } = conversion;
  const done = async (): Promise<boolean> => (await client.get(FORMAT_KEY)) === String(STORE_FORMAT);
  while (!(await client.set(CONVERTER_KEY, randomUUID(), 'PX', LEASE_MS, 'NX'))) {
    if (await done()) return;
    await sleep(200);
  }
  const renewal = setInterval(() => client.pexpire(CONVERTER_KEY, LEASE_MS).catch(() => {}), LEASE_MS / 5);
  try {
    if (await done()) return;
    await refuseLiveNodes(conversion);
    await client.set(FORMAT_KEY, CONVERTING);
    for (const table of TABLES) await sealTable(conversion, table);
    await sealLogs(conversion);
    await sealAuditQueue(conversion);
    await client.set(FORMAT_KEY, STORE_FORMAT);
    await rewriteFiles(conversion);
  } finally {
    clearInterval(renewal);
    await client.del(CONVERTER_KEY).catch(() => {});
  }
}

/** A node of the earlier version reads the format only as it starts, so it would go on and misread. */
async function refuseLiveNodes({ client, channels }: Conversion): Promise<void> {
  const listening = await Promise.all(primaries(client).map((node) => node.call('PUBSUB', 'SHARDCHANNELS', channels)));
  if (listening.flat().length === 0) return;
  throw new TacetError(
    'STORE_IN_USE',
    'The store in Redis needs converting, and nodes of an earlier version of tacet are using it. Stop them all first.',
  );
}

async function sealTable({ store, cipher }: Conversion, table: Table): Promise<void> {
  const page: (CipherEntry & { expiry: Expiry })[] = [];
  const flush = (): Promise<unknown> =>
    Promise.all(
      page.splice(0).map(async ({ key, value, expiry }) => {
        const sealed = cipher.seal(table, key, value);
        await store.put(table, sealed.key, sealed.value, expiry);
        if (sealed.key !== key) await store.delete(table, key);
      }),
    );
  for await (const entry of store.entries(table)) {
    if (cipher.needsSealing(table, entry) && page.push(entry) === AT_ONCE) await flush();
  }
  await flush();
}

async function sealLogs({ client, store, cipher }: Conversion): Promise<void> {
  for await (const keys of scanKeys(client, `${logKey('')}*`)) {
    for (const key of keys) {
      const log = key.slice(logKey('').length);
      for (let next = 0; ; ) {
        const page = await store.read(log, next, LOG_PAGE_BYTES);
        const last = page.at(-1);
        if (!last) break;
        next = last.offset + 1;
        const plain = page.filter(({ value }) => !cipher.isSealedItem(log, value));
        await Promise.all(
          plain.map(({ offset, value }) => client.eval(SEAL_ITEM, 1, key, offset, cipher.sealItem(log, value))),
        );
      }
    }
  }
}

/** A job is a hash whose `data` was the delivery as JSON, and is now a JSON string with the sealed bytes of that. */
async function sealAuditQueue({ client, cipher }: Conversion): Promise<void> {
  for await (const keys of scanKeys(client, `${AUDIT_QUEUE.prefix}:${AUDIT_QUEUE.name}:r*`)) {
    const jobs = keys.filter((key) => /:r[\da-f]{32}$/.test(key));
    await Promise.all(
      jobs.map(async (key) => {
        const data = await client.hget(key, 'data');
        if (!data?.startsWith('{')) return;
        const sealed = cipher.sealItem(AUDIT_QUEUE.name, Buffer.from(data));
        await client.hset(key, 'data', JSON.stringify(sealed.toString('base64')));
      }),
    );
  }
}

/** Redis's log keeps every value that was ever written, until it is rewritten. */
async function rewriteFiles({ client, logger }: Conversion): Promise<void> {
  const asked = await Promise.allSettled(primaries(client).map((node) => node.bgrewriteaof()));
  const where = asked.some(({ status }) => status === 'rejected') ? 'every server' : 'any replicas';
  logger.warn(
    `The store in Redis is now encrypted. Run BGREWRITEAOF on ${where}, to drop the plain text from the logs there.`,
  );
}
