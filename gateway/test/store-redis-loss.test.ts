import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { silentLogger } from '@tacet/runtime/log';
import { expect, it, onTestFinished } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { startRedis, startRedisCluster } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { openRecordBook } from '../src/back/audit/book.ts';
import { createIdentity } from '../src/state/identity.ts';
import { openState } from '../src/state/index.ts';
import { bytes, eventually, generationOf, inAnHour, makeKeys } from './fixtures/store-support.ts';

const UNAVAILABLE = { code: 'STORE_UNAVAILABLE' };

async function closing(opening) {
  const opened = await opening;
  onTestFinished(() => opened.close());
  return opened;
}

/** Opens nodes of one gateway. */
async function fleetOn(redis, settings = {}) {
  const identityFile = `${scratchDir()}/identity.pem`;
  await createIdentity(identityFile);
  return (data = scratchDir(), logger = silentLogger) =>
    closing(openState({ redis, identityFile, data, ...settings }, logger));
}
const spend = ({ store }, token) => store.putIfAbsent('spent', token, bytes('x'), inAnHour());

async function withReplica() {
  const primary = await closing(startRedis(['--repl-diskless-sync-delay', '0']));
  const replica = await closing(startRedis(['--replicaof', '127.0.0.1', String(primary.port)]));
  await eventually(async () => expect(await primary.command('info', 'replication')).toContain('state=online'));
  return { primary, replica };
}

/** One name in front of whichever server it is pointed at. Connections that exist stay where they are, as with DNS. */
async function nameFor(server) {
  const name = { server, url: '', sockets: new Set() };
  const proxy = createServer((near) => {
    const far = connect(name.server.port, '127.0.0.1');
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) name.sockets.add(socket.on('error', () => near.destroy()));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  return Object.assign(name, { url: `redis://127.0.0.1:${proxy.address().port}` });
}

describeWith(['redis-server'], 'a Redis that may lose writes', () => {
  it.each([
    ['maxmemory-policy noeviction', ['maxmemory', '64mb', 'maxmemory-policy', 'volatile-lru']],
    ['appendfsync always', ['appendfsync', 'everysec']],
    ['appendonly yes', ['appendonly', 'no']],
    ['no-appendfsync-on-rewrite no', ['no-appendfsync-on-rewrite', 'yes']],
  ])('is refused without %s, unless the operator says so', async (cure, settings) => {
    const redis = await closing(startRedis());
    await redis.command('config', 'set', ...settings);
    await expect((await fleetOn(redis.url))()).rejects.toThrow(new RegExp(`${cure}.*--redis-may-lose-writes`));
    expect(await redis.command('dbsize')).toBe('0');
    expect(await spend(await (await fleetOn(redis.url, { redisMayLoseWrites: true }))(), 'a')).toBeUndefined();
  });

  it('takes no calls while it has come back with such settings', async () => {
    const redis = await closing(startRedis());
    const node = await (await fleetOn(redis.url))();
    await redis.command('config', 'set', 'appendfsync', 'no');
    await redis.command('client', 'kill', 'type', 'normal');
    await eventually(() => expect(node.store.ping()).rejects.toThrow('may lose writes'));
    await expect(spend(node, 'a')).rejects.toMatchObject(UNAVAILABLE);
    await redis.command('config', 'set', 'appendfsync', 'always');
    expect(await eventually(() => spend(node, 'a'))).toBeUndefined();
  });
});

describeWith(['redis-server'], 'a Redis user without the dangerous commands', () => {
  async function restricted(...rules) {
    const redis = await closing(startRedis());
    const user = ['app', 'on', '>pw', '~tacet:*', '&tacet:*', '+@all', '-@dangerous'];
    await redis.command('acl', 'setuser', ...user, ...rules);
    const lines = [];
    const note = (line) => lines.push(line);
    const logger = Object.assign(Object.create(silentLogger), { warn: note, error: note });
    const open = await fleetOn(redis.url.replace('//', '//app:pw@'));
    return { redis, lines, open: () => open(scratchDir(), logger) };
  }

  it.each([[[]], [['-memory']]])('is served, and told what could not be checked, with the rules %j', async (rules) => {
    const { redis, lines, open } = await restricted(...rules);
    const node = await open();
    expect(await spend(node, 'a')).toBeUndefined();
    const config = { auditUrl: `http://127.0.0.1:${redis.port}/` };
    await (await closing(openRecordBook({ ...node, config, logger: silentLogger }))).keep({});
    expect(lines).toEqual([expect.stringMatching(/appendfsync.*maxmemory-policy.*could not be checked/)]);
  });

  it.for(['+memory', '-memory'])('is refused a Redis that keeps no log, with %s', async (rule, test) => {
    const { redis, open } = await restricted(rule);
    if (rule === '-memory' && /redis_version:7\.0/.test(await redis.command('info', 'server')))
      test.skip('needs Redis 7.2');
    await redis.command('config', 'set', 'appendonly', 'no');
    await expect(open()).rejects.toThrow('appendonly yes');
  });

  it('takes no more calls once Redis is seen to evict', async () => {
    const { redis, lines, open } = await restricted();
    const node = await open();
    // Redis tells keys' ages apart by whole seconds. This key is younger than the canaries, and older than all in use.
    await sleep(1100);
    await redis.command('eval', "redis.call('SET', 'large', string.rep('x', 8e6), 'EX', 600)", 0);
    await sleep(2100);
    await redis.command('config', 'set', 'maxmemory', '6mb', 'maxmemory-policy', 'volatile-lru');
    await eventually(() => expect(lines.join()).toContain('evicts keys'));
    await expect(spend(node, 'a')).rejects.toThrow('may lose writes');
  });

  it('does not take a Redis that has lost everything for one that evicts', async () => {
    const { redis, lines, open } = await restricted();
    const node = await open();
    await redis.command('flushall');
    await eventually(async () => expect(await redis.command('exists', 'tacet:canary:31')).toBe('1'));
    await eventually(() => spend(node, 'a'));
    expect(lines.join()).not.toContain('evicts');
  });
});

describeWith(['redis-server'], 'a Redis with a replica', () => {
  it('acknowledges no write that the replica lacks, and goes on once the replica does', async () => {
    const { primary, replica } = await withReplica();
    const node = await (await fleetOn(primary.url))();
    const pid = Number(/process_id:(\d+)/.exec(await replica.command('info', 'server'))[1]);
    process.kill(pid, 'SIGSTOP');
    try {
      await expect(spend(node, 'a')).rejects.toThrow('replica');
    } finally {
      process.kill(pid, 'SIGCONT');
    }
    await eventually(() => spend(node, 'b'));
    await replica.kill();
    await eventually(() => spend(node, 'c'));
  });

  it('is followed through a graceful failover behind one name, with the same keys', async () => {
    const { primary, replica } = await withReplica();
    const name = await nameFor(primary);
    const open = await fleetOn(name.url);
    const [a, b] = [await open(), await open()];
    const generation = await makeKeys(a);
    const heard = [];
    await b.store.subscribe('node', (message) => heard.push(String(message)));
    await primary.command('failover');
    await eventually(async () => expect(await replica.command('role')).toMatch(/^master/));
    name.server = replica;
    await eventually(async () => {
      await spend(a, 'after');
      expect(await a.store.publish('node', bytes('after'))).toBe(true);
      expect(heard).toContain('after');
    });
    expect(await eventually(() => generationOf(b))).toBe(generation);
  });

  it('spends no token twice after a failover that lost writes', async () => {
    const { primary, replica } = await withReplica();
    const name = await nameFor(primary);
    const node = await (await fleetOn(name.url))();
    const generation = await makeKeys(node);
    await replica.command('replicaof', 'no', 'one');
    await eventually(() => spend(node, 'warm'));
    await spend(node, 'token');
    name.server = replica;
    await primary.kill();
    for (const socket of name.sockets) socket.destroy();
    // The first time that the token passes again, the keys that it was signed under are gone.
    await eventually(() => spend(node, 'token'));
    expect(await generationOf(node)).toBeGreaterThan(generation);
  });
});

describeWith(['redis-server'], 'a Redis that is put back to an earlier state', () => {
  /** What is written between the two steps is lost at the second. */
  async function backUp(server) {
    await server.command('config', 'set', 'appendonly', 'no');
    return () => server.restart();
  }
  const lossy = { redisMayLoseWrites: true };

  it('is noticed by a node that was stopped meanwhile, and by the next node not again', async () => {
    const redis = await closing(startRedis());
    const open = await fleetOn(redis.url, lossy);
    const folders = [scratchDir(), scratchDir()];
    const nodes = [await open(folders[0]), await open(folders[1])];
    const generation = await makeKeys(nodes[0]);
    const restore = await backUp(redis);
    for (const [index, node] of nodes.entries()) await spend(node, `${index}`).then(node.close);
    await restore();
    const first = await open(folders[0]);
    expect(await generationOf(first)).toBeGreaterThan(generation);
    const next = await makeKeys(first);
    expect(await generationOf(await open(folders[1]))).toBe(next);
  });

  it('is noticed on any one shard of a cluster', async () => {
    const cluster = await closing(startRedisCluster());
    const node = await (await fleetOn(cluster.url, lossy))();
    const generation = await makeKeys(node);
    const restore = await backUp(cluster.nodes[1]);
    await Promise.all([...'abcdefghijklmnop'].map((token) => spend(node, token)));
    await restore();
    await eventually(async () => expect(await generationOf(node)).toBeGreaterThan(generation));
  });

  it('is not suspected after a crash that lost nothing', async () => {
    const redis = await closing(startRedis());
    const node = await (await fleetOn(redis.url))();
    const generation = await makeKeys(node);
    await spend(node, 'token');
    await redis.restart();
    expect(await eventually(() => spend(node, 'token'))).toEqual(bytes('x'));
    expect(await generationOf(node)).toBe(generation);
  });
});
