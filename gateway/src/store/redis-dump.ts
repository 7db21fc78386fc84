import { Cluster } from 'ioredis';
import { storeFault } from './backend.ts';
import { primaries, type RedisClient, scanKeys } from './redis-client.ts';
import { AUDIT_QUEUE, entryKey, logKey } from './redis-layout.ts';
import { type DumpPiece, NEVER, type Store, type Table } from './store.ts';

const PAGE_BYTES = 1024 * 1024;
const expiryOf = (at: number): number => (at < 0 ? NEVER : at);

/**
 * Redis has no snapshot that a client can read. SCAN gives every key that is there from its start to its end, but only
 * on one server, so a failover or a slot that moves meanwhile fails the dump.
 */
export async function* dumpRedis(
  client: RedisClient,
  store: Store,
  tables: readonly Table[],
): AsyncGenerator<DumpPiece> {
  const servers = (): unknown[] => [
    client instanceof Cluster && client.slots.map(([owner]) => owner).join(),
    ...primaries(client).map(({ stream }) => stream),
  ];
  try {
    await Promise.all(primaries(client).map((node) => node.ping()));
    const before = servers();
    for (const table of tables) yield* dumpTable(client, table);
    yield* dumpLogs(client, store);
    yield* dumpAuditQueue(client);
    if (servers().some((server) => !before.includes(server))) throw new Error('its servers changed. Try again.');
  } catch (error) {
    throw storeFault(error);
  }
}

/** Unlike `entries`, this remembers no keys, and so may give one twice. */
async function* dumpTable(client: RedisClient, table: Table): AsyncGenerator<DumpPiece> {
  const prefix = entryKey(table, '');
  for await (const page of scanKeys(client, `${prefix}*`)) {
    while (page.length > 0) {
      const read = page.splice(0, 64).map(async (id) => {
        const [value, at] = await Promise.all([client.getBuffer(id), client.pexpiretime(id)]);
        return value && at !== -2 ? [{ table, key: id.slice(prefix.length), value, expiry: expiryOf(at) }] : [];
      });
      yield* (await Promise.all(read)).flat();
    }
  }
}

async function* dumpLogs(client: RedisClient, store: Store): AsyncGenerator<DumpPiece> {
  const prefix = logKey('');
  for await (const page of scanKeys(client, `${prefix}*`)) {
    for (const id of page) {
      const [[first, next], at] = await Promise.all([client.hmget(id, 'first', 'next'), client.pexpiretime(id)]);
      if (first === null || at === -2) continue;
      const log = id.slice(prefix.length);
      yield { log, first: Number(first), expiry: expiryOf(at) };
      for (let offset = Number(first); offset < Number(next); ) {
        const items = await store.read(log, offset, PAGE_BYTES);
        for (const item of items) yield { log, ...item };
        offset = (items.at(-1)?.offset ?? Number(next)) + 1;
      }
    }
  }
}

/** BullMQ's jobs, as the log that holds the same deliveries in an embedded store. They are sealed alike. */
async function* dumpAuditQueue(client: RedisClient): AsyncGenerator<DumpPiece> {
  const { prefix, name: log } = AUDIT_QUEUE;
  let offset = 0;
  for await (const page of scanKeys(client, `${prefix}:${log}:r*`)) {
    for (const id of page.filter((key) => /:r[\da-f]+$/.test(key))) {
      const data = await client.hget(id, 'data');
      if (data === null) continue;
      if (offset === 0) yield { log, first: 0, expiry: NEVER };
      yield { log, offset: offset++, value: Buffer.from(JSON.parse(data), 'base64') };
    }
  }
}
