import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { silentLogger } from '@tacet/runtime/log';
import { trusting } from '@tacet/runtime/net';
import { afterAll, beforeAll, beforeEach, expect, it, onTestFinished } from 'vitest';
import { runTacet } from '../../test/support/cli.ts';
import { describeWith } from '../../test/support/needs.ts';
import { startRedis } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { backUp, restore } from '../src/backup/index.ts';
import { checkState, moveState, openState } from '../src/state/index.ts';
import { migrateStore, NEVER, openEmbeddedStore, openRedisStore, TABLES } from '../src/store/index.ts';
import { parseRedisUrl } from '../src/store/redis-url.ts';
import { bytes, collect, eventually, inAnHour } from './fixtures/store-support.ts';

async function closing(opening) {
  const store = await opening;
  onTestFinished(() => store.close());
  return store;
}

it('reads Redis URLs', () => {
  expect(parseRedisUrl('rediss://app:p%2F@:s@cache.example/3\n')).toEqual({
    cluster: false,
    nodes: [{ host: 'cache.example', port: 6379 }],
    access: {
      username: 'app',
      password: 'p/@:s',
      db: 3,
      tls: { servername: 'cache.example', secureContext: trusting() },
    },
    label: 'cache.example:6379',
  });
  expect(parseRedisUrl('redis+cluster://[::1]:7000,b:7001').nodes).toEqual([
    { host: '::1', port: 7000 },
    { host: 'b', port: 7001 },
  ]);
});

it.each(['hunter2', 'redis://:hunter2/@h', 'redis://:hunter2%@h', 'redis://:hunter2@a,b', 'redis://:hunter2@h:0'])(
  'refuses %s without repeating it',
  (url) => expect(() => parseRedisUrl(url)).toThrow(/^The Redis URL must(?!.*hunter2)/),
);

describeWith(['redis-server'], 'with Redis', () => {
  let redis = null;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.close());
  beforeEach(async () => void (await redis.command('flushall')));
  const open = (url = redis.url) => closing(openRedisStore(url, silentLogger));
  const unlimit = () => redis.command('config', 'set', 'maxmemory', 0);

  it('logs in with a password, and never repeats a wrong one', async () => {
    await redis.command('acl', 'setuser', 'app', 'on', '>p/w', '~tacet:*', '&tacet:*', '+@all');
    const store = await open(redis.url.replace('//', '//app:p%2Fw@'));
    await store.subscribe('c', () => {});
    expect(await store.publish('c', bytes(''))).toBe(true);
    const error = await open(redis.url.replace('//', '//app:hunter2@')).catch((thrown) => thrown);
    expect(error.message).toContain('WRONGPASS');
    expect(inspect(error, { depth: 9 })).not.toContain('hunter2');
  });

  it('keeps the channels of two databases apart', async () => {
    await (await open(`${redis.url}/1`)).subscribe('c', () => {});
    expect(await (await open()).publish('c', bytes(''))).toBe(false);
  });

  it('does not send a write again when its answer is lost', async () => {
    let swallow = false;
    const proxy = createServer((near) => {
      const far = near.pipe(connect(redis.port, '127.0.0.1'));
      for (const socket of [near, far]) socket.on('error', () => {});
      far.on('data', (data) => {
        if (swallow) for (const socket of [near, far]) socket.destroy();
        else near.write(data);
        swallow = false;
      });
      far.on('end', () => near.end());
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void proxy.close());
    const store = await open(`redis://127.0.0.1:${proxy.address().port}`);
    swallow = true;
    await expect(store.append('n', Buffer.of(1), { entries: 1000, bytes: 1e6, expiry: NEVER })).rejects.toMatchObject({
      code: 'STORE_UNAVAILABLE',
    });
    expect(await eventually(() => store.read('n', 0, 1e6))).toHaveLength(1);
  });

  it('refuses writes while Redis is full', async () => {
    const store = await open();
    onTestFinished(unlimit);
    await redis.command('config', 'set', 'maxmemory', 1);
    for (const write of [() => store.ping(), () => store.put('records', 'r', bytes('x'), NEVER)]) {
      await expect(write()).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
    }
  });

  it('leaves nothing in Redis of what has expired', async () => {
    await (await open()).put('records', 'r', bytes('x'), Date.now() + 100);
    await eventually(async () => expect(await redis.command('keys', '*records*')).toBe(''));
  });

  it('refuses a newer format', async () => {
    await redis.command('set', 'tacet:format', 3);
    await expect(open()).rejects.toMatchObject({ code: 'STORE_FORMAT' });
  });

  async function populated() {
    const dir = scratchDir();
    const store = await closing(openEmbeddedStore(dir));
    const limits = { entries: 999, bytes: 9999, expiry: inAnHour() };
    await Promise.all(TABLES.map((table, n) => store.put(table, 'k', bytes(table), n % 2 ? NEVER : limits.expiry)));
    await Promise.all(Array.from({ length: 600 }, (_, n) => store.append('long', bytes(`${n}`), limits)));
    await store.append('emptied', bytes('x'), limits);
    await Promise.all([store.trim('long', 17), store.trim('emptied', 1)]);
    return { dir, store, limits };
  }
  const contents = (store) =>
    Promise.all([store.read('long', 0, 9999), ...TABLES.map((table) => collect(store.entries(table)))]);

  it('tacet store migrate moves everything, with offsets and expiries, and closes the old store', async () => {
    const { dir, store, limits } = await populated();
    const { stdout, stderr } = await runTacet(['store', 'migrate', '--data', dir, '--redis', redis.url, '--json']);
    expect(stdout && JSON.parse(stdout), stderr).toEqual({ moved: true, entries: TABLES.length, logs: 2 });
    const fleet = await open();
    expect(await contents(fleet)).toEqual(await contents(store));
    expect(await redis.command('pexpiretime', 'tacet:log:emptied')).toBe(`${limits.expiry}`);
    expect(await fleet.append('emptied', bytes('y'), limits)).toBe(1);
    await expect(store.putIfAbsent('spent', 'late', bytes(''), NEVER)).rejects.toThrow('--redis');
    await expect(openEmbeddedStore(dir)).rejects.toMatchObject({ code: 'STORE_MOVED' });
  });

  it('a repeated move brings back nothing that the fleet has removed', async () => {
    const { dir } = await populated();
    await migrateStore(dir, redis.url, silentLogger);
    const fleet = await open();
    await fleet.delete('accounts', 'k');
    expect(await migrateStore(dir, redis.url, silentLogger)).toMatchObject({ moved: false });
    expect(await fleet.get('accounts', 'k')).toBeUndefined();
  });

  it('a move that fails halfway leaves only the old store usable, and can be run again', async () => {
    const { dir, store } = await populated();
    await Promise.all([...'abcdefgh'].map((key) => store.put('records', key, Buffer.alloc(1_000_000), NEVER)));
    onTestFinished(unlimit);
    await redis.command('config', 'set', 'maxmemory', '6mb');
    await expect(migrateStore(dir, redis.url, silentLogger)).rejects.toThrow('OOM');
    await expect(open()).rejects.toMatchObject({ code: 'STORE_MIGRATING' });
    await Promise.all([...'abcdefgh'].map((key) => store.delete('records', key)));
    await unlimit();
    await migrateStore(dir, redis.url, silentLogger);
    expect(await contents(await open())).toEqual(await contents(store));
  });

  it('a gateway begins no second store in an empty Redis, before a move or after it, but for a restore', async () => {
    const [data, backup] = [scratchDir(), join(scratchDir(), 'backup')];
    const [here, elsewhere] = [
      { data, redis: redis.url },
      { data, redis: `${redis.url}/1` },
    ];
    const start = (settings) => openState(settings, silentLogger, { serve: true }).then((state) => state.close());
    await start({ data });
    await backUp(backup, { data }, silentLogger);
    for (const use of [start, checkState]) await expect(use(here)).rejects.toThrow('Move it first');
    expect(await moveState(here, silentLogger)).toMatchObject({ moved: true });
    for (const use of [start, checkState]) await expect(use(elsewhere)).rejects.toThrow('has moved into another');
    await start(here);
    await restore(backup, elsewhere, silentLogger);
    await start(elsewhere);
    // The folder's store is nothing to a gateway with another key.
    const other = scratchDir();
    await start({ data: other });
    await start({ data, redis: `${redis.url}/2`, identityFile: join(other, 'identity.pem') });
  });

  it("a command that misses a fleet's store fails, and leaves the last backup as it was", async () => {
    const [data, typo, backup] = [scratchDir(), join(scratchDir(), 'typo'), join(scratchDir(), 'backup')];
    const fleet = { data, redis: redis.url };
    await (await openState(fleet, silentLogger)).close();
    await backUp(backup, fleet, silentLogger);
    const saved = readFileSync(backup);
    const identityFile = join(data, 'identity.pem');
    for (const slip of [{ data }, { data: typo, identityFile }, { data, redis: `${redis.url}/1` }]) {
      await expect(backUp(backup, slip, silentLogger)).rejects.toThrow('No gateway has run');
    }
    expect(readFileSync(backup)).toEqual(saved);
    expect([typo, join(data, 'store.mdb')].filter(existsSync)).toEqual([]);
    // As `account add` leaves it, without --redis.
    await (await openState({ data }, silentLogger)).close();
    const retired = await runTacet(['keys', 'retire', '--data', data]);
    expect(retired).toMatchObject({ code: 2, stderr: expect.stringContaining('For a fleet, give --redis') });
  });

  it("a move refuses another gateway's Redis, and a folder with no store", async () => {
    const { dir, store } = await populated();
    await (await open()).put('keys', 'theirs', bytes('x'), NEVER);
    await expect(migrateStore(dir, redis.url, silentLogger)).rejects.toMatchObject({ code: 'STORE_NOT_EMPTY' });
    await store.ping();
    await expect(migrateStore(scratchDir(), redis.url, silentLogger)).rejects.toThrow('There is no store');
  });
});
