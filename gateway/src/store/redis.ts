import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@tacet/runtime/log';
import { messageOf, TacetError } from '@tacet/shared/errors';
import {
  type Backend,
  checkFormat,
  countFailures,
  type Recover,
  STORE_FORMAT,
  storeFault,
  unavailable,
} from './backend.ts';
import type { Cipher } from './cipher.ts';
import { checkServers, durabilityOf } from './redis-checks.ts';
import { connect, createClient, type RedisClient, scanKeys } from './redis-client.ts';
import { convertRedis } from './redis-convert.ts';
import { dumpRedis } from './redis-dump.ts';
import {
  deadline,
  entryKey,
  FORMAT_KEY,
  indexKeys,
  isListed,
  logKey,
  MIGRATION_KEY,
  PING_KEY,
  SCRIPTS,
} from './redis-layout.ts';
import { Receipts } from './redis-receipts.ts';
import { Subscriber } from './redis-subscriber.ts';
import { parseRedisUrl, type RedisTarget } from './redis-url.ts';
import { DurabilityWatch } from './redis-watch.ts';
import {
  type DumpPiece,
  type Expiry,
  type LogEntry,
  type LogLimits,
  type LogPiece,
  NEVER,
  type Table,
} from './store.ts';

export interface RedisSettings {
  /** Accepts a Redis that evicts, or does not sync each write. */
  readonly redisMayLoseWrites?: boolean | undefined;
  /** Leaves an empty Redis unmarked, for a caller that will only read. */
  readonly readOnly?: boolean;
}

/** A first write to one of these lets a call run. */
const GUARDS: ReadonlySet<Table> = new Set(['markers', 'spent', 'challenges']);
const LOADING_PATIENCE_MS = 120_000;
const MAX_COMMANDS_IN_FLIGHT = 20_000;
const PAGE = 256;

type LuaScript = keyof typeof SCRIPTS;
type Argument = string | number | Buffer;
type ScriptedClient = RedisClient & Record<`tacet_${LuaScript}Buffer`, (...args: Argument[]) => Promise<unknown>>;

// ioredis would send any other Uint8Array as text.
const buffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

export class RedisStore implements Backend {
  readonly fleet = true;
  readonly #client: ScriptedClient;
  readonly #subscriber: Subscriber;
  readonly #receipts: Receipts;
  readonly #watch: DurabilityWatch;
  readonly #logger: Logger;
  readonly #channelPrefix: string;
  readonly #inFlight = new Set<Promise<unknown>>();
  #closed = false;

  constructor(client: RedisClient, target: RedisTarget, logger: Logger, settings: RedisSettings) {
    for (const [name, lua] of Object.entries(SCRIPTS)) client.defineCommand(`tacet_${name}`, { lua });
    this.#client = client as ScriptedClient;
    this.#subscriber = new Subscriber(client, target);
    this.#receipts = new Receipts(client, target);
    this.#watch = new DurabilityWatch(client, target, this.#receipts, logger, settings);
    this.#logger = logger;
    // All of a server's databases share its channels.
    this.#channelPrefix = `tacet:${target.access.db}:`;
    countFailures(0);
  }

  async #send<T>(command: (client: ScriptedClient) => Promise<T>): Promise<T> {
    const client = this.#client;
    if (this.#closed) throw unavailable('it is closed.');
    if (client.status !== 'ready') throw unavailable('Redis is not connected.');
    if (this.#inFlight.size >= MAX_COMMANDS_IN_FLIGHT) throw unavailable('Redis cannot keep up.');
    const answer = command(client);
    this.#inFlight.add(answer);
    try {
      return await answer;
    } catch (error) {
      // Not kept as the cause: an ioredis error carries the command's arguments.
      throw unavailable(messageOf(error));
    } finally {
      this.#inFlight.delete(answer);
    }
  }

  #run<T>(script: LuaScript, keys: string[], ...args: Argument[]): Promise<T> {
    return this.#send((client) => client[`tacet_${script}Buffer`](keys.length, ...keys, ...args) as Promise<T>);
  }

  #write<T>(key: string, command: (client: ScriptedClient) => Promise<T>): Promise<T> {
    return this.#send((client) => this.#receipts.confirm(key, () => command(client)));
  }

  #runWrite<T>(script: LuaScript, keys: [string, ...string[]], ...args: Argument[]): Promise<T> {
    return this.#write(
      keys[0],
      (client) => client[`tacet_${script}Buffer`](keys.length, ...keys, ...args) as Promise<T>,
    );
  }

  #change<T>(script: LuaScript, table: Table, key: string, expiry: Expiry, ...args: Argument[]): Promise<T> {
    const indexes = isListed(table) ? indexKeys(table) : [];
    return this.#runWrite(script, [entryKey(table, key), ...indexes], key, deadline(expiry), ...args);
  }

  async get(table: Table, key: string): Promise<Uint8Array | undefined> {
    const id = entryKey(table, key);
    return (await this.#send((client) => client.getBuffer(id))) ?? undefined;
  }

  async put(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<void> {
    await this.#change('put', table, key, expiry, buffer(value));
  }

  async putIfAbsent(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<Uint8Array | undefined> {
    const id = entryKey(table, key);
    if (GUARDS.has(table)) this.#watch.assertSound();
    // Markers and spent tokens are written for every call, so they take a plain SET and no script.
    const found = await (isListed(table) || expiry === NEVER
      ? this.#change<Buffer | null>('putIfAbsent', table, key, expiry, buffer(value))
      : this.#write(id, (client) => client.setBuffer(id, buffer(value), 'PXAT', deadline(expiry), 'NX', 'GET')));
    // This very write may have been the one to find that others are lost.
    if (GUARDS.has(table)) this.#watch.assertSound();
    return found ?? undefined;
  }

  async replace(table: Table, key: string, expected: Uint8Array, value: Uint8Array, expiry: Expiry): Promise<boolean> {
    return (await this.#change('replace', table, key, expiry, buffer(expected), buffer(value))) === 1;
  }

  async delete(table: Table, key: string): Promise<void> {
    await this.#change('delete', table, key, NEVER);
  }

  async *entries(table: Table): AsyncIterable<{ key: string; value: Uint8Array; expiry: Expiry }> {
    for await (const keys of isListed(table) ? this.#listedKeys(table) : this.#scannedKeys(table)) {
      const page = keys.map(async (key) => {
        const [value, at] = await this.#run<[Buffer | null, number]>('getWithExpiry', [entryKey(table, key)]);
        return value ? [{ key, value, expiry: at < 0 ? NEVER : at }] : [];
      });
      yield* (await Promise.all(page)).flat();
    }
  }

  async *#listedKeys(table: Table): AsyncGenerator<string[]> {
    const [index] = indexKeys(table);
    for (let after = '-'; ; ) {
      const keys = await this.#send((client) => client.zrangebylex(index, after, '+', 'LIMIT', 0, PAGE));
      yield keys;
      if (keys.length < PAGE) return;
      after = `(${keys.at(-1)}`;
    }
  }

  async *#scannedKeys(table: Table): AsyncGenerator<string[]> {
    const prefix = entryKey(table, '');
    const pages = scanKeys(this.#client, `${prefix}*`);
    const seen = new Set<string>();
    for (;;) {
      const page = await this.#send(() => pages.next());
      if (page.done) return;
      yield page.value.filter((key) => !seen.has(key) && seen.add(key)).map((key) => key.slice(prefix.length));
    }
  }

  async append(log: string, value: Uint8Array, { entries, bytes, expiry }: LogLimits): Promise<number | undefined> {
    const args = [buffer(value), entries, bytes, deadline(expiry)];
    return (await this.#runWrite<number | null>('append', [logKey(log)], ...args)) ?? undefined;
  }

  async read(log: string, offset: number, maxBytes: number): Promise<LogEntry[]> {
    const [first, ...values] = await this.#run<[number, ...Buffer[]]>('read', [logKey(log)], offset, maxBytes);
    return values.map((value, index) => ({ offset: first + index, value }));
  }

  async trim(log: string, offset: number): Promise<void> {
    await this.#runWrite('trim', [logKey(log)], offset);
  }

  async startLog({ log, first, expiry }: LogPiece): Promise<number> {
    return this.#runWrite('startLog', [logKey(log)], first, deadline(expiry));
  }

  dump(tables: readonly Table[]): AsyncIterable<DumpPiece> {
    return dumpRedis(this.#client, this, tables);
  }

  async publish(channel: string, message: Uint8Array): Promise<boolean> {
    return (await this.#send((client) => client.spublish(this.#channelPrefix + channel, buffer(message)))) !== 0;
  }

  subscribe(channel: string, listener: (message: Uint8Array) => void): Promise<() => void> {
    return this.#send(() => this.#subscriber.subscribe(this.#channelPrefix + channel, listener));
  }

  async ping(): Promise<void> {
    await this.#write(PING_KEY, (client) => client.set(PING_KEY, '', 'PX', 1000));
    this.#watch.assertSound();
  }

  async convert(cipher: Cipher): Promise<Backend> {
    const client = this.#client;
    try {
      if ((await client.get(FORMAT_KEY)) === String(STORE_FORMAT)) return this;
      await convertRedis({ client, store: this, cipher, channels: `${this.#channelPrefix}*`, logger: this.#logger });
      return this;
    } catch (error) {
      throw storeFault(error);
    }
  }

  watch(recover: Recover, bookmarkFile: string): Promise<void> {
    return this.#watch.start(recover, bookmarkFile);
  }

  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    this.#watch.stop();
    this.#subscriber.close();
    await Promise.allSettled(this.#inFlight);
    this.#receipts.close();
    this.#client.disconnect();
  }
}

/** Connects and checks the server, but not what it holds. */
export async function connectRedis(
  url: string,
  logger: Logger,
  settings: RedisSettings,
): Promise<{ client: RedisClient; store: RedisStore }> {
  const target = parseRedisUrl(url);
  const client = createClient(target);
  await connect(client, target);
  try {
    await loaded(client);
    if (!(await checkServers(client, target))) {
      logger.warn("Redis's clock is over 5 s from this node's, so entries expire at the wrong time. Run NTP on both.");
    }
    const found = settings.redisMayLoseWrites ? undefined : await durabilityOf(client, target);
    if (found?.risk) throw new TacetError('CONFIG_ERROR', found.risk);
    if (found?.hidden) {
      logger.warn(
        'Redis does not show its settings to this user, so appendfsync always and maxmemory-policy noeviction ' +
          'could not be checked. Make sure of both, or give the user +config|get.',
      );
    }
  } catch (error) {
    client.disconnect();
    throw storeFault(error);
  }
  let down = false;
  client.on('reconnecting', () => {
    if (!down) logger.error('Redis is not connected. Calls are refused until it is back.');
    down = true;
  });
  client.on('ready', () => {
    if (down) logger.info('Redis is back.');
    down = false;
  });
  return { client, store: new RedisStore(client, target, logger, settings) };
}

/** A Redis that has just started takes connections before it has read its files. */
async function loaded(client: RedisClient): Promise<void> {
  const until = performance.now() + LOADING_PATIENCE_MS;
  const loading = (error: unknown): boolean => messageOf(error).startsWith('LOADING');
  while ((await client.get(FORMAT_KEY).then(() => false, loading)) && performance.now() < until) await sleep(100);
}

export async function openRedisStore(url: string, logger: Logger, settings: RedisSettings): Promise<Backend> {
  const { client, store } = await connectRedis(url, logger, settings);
  try {
    // A read first, so that a Redis that is full can still be opened and cleaned up.
    const format =
      (await client.get(FORMAT_KEY)) ??
      (settings.readOnly ? null : await client.set(FORMAT_KEY, STORE_FORMAT, 'NX', 'GET'));
    if (format !== null) checkFormat(format, 'The store in Redis');
    if ((await client.get(MIGRATION_KEY))?.startsWith('copying ')) {
      throw new TacetError(
        'STORE_MIGRATING',
        'A move into this Redis has not finished. Run tacet store migrate again.',
      );
    }
    return store;
  } catch (error) {
    await store.close();
    throw storeFault(error);
  }
}
