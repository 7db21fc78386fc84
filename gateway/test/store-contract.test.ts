import { randomUUID } from 'node:crypto';
import { DataKey, SEAL_OVERHEAD } from '@tacet/runtime/files';
import { silentLogger } from '@tacet/runtime/log';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { startRedis, startRedisCluster } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { Cipher, EncryptedStore, NEVER, openEmbeddedStore, openRedisStore } from '../src/store/index.ts';
import { bytes, collect, eventually, inAnHour } from './fixtures/store-support.ts';

const ROOMY = { entries: 1000, bytes: 1_000_000, expiry: NEVER };
const times = (count, work) => Promise.all(Array.from({ length: count }, (_, n) => work(n)));

/** `a` and `b` are two handles on the same state. */
function contract(start, open, overhead = 0) {
  let server = null;
  let a = null;
  let b = null;
  beforeAll(async () => {
    server = await start();
    [a, b] = [await open(server), await open(server)];
  });
  afterAll(async () => {
    await Promise.all([a?.close(), b?.close()]);
    await server?.close?.();
  });
  const either = (n) => (n % 2 ? a : b);

  it.each(['spent', 'accounts'])('lets one of many writers win in %s, and tells the rest what won', async (table) => {
    const found = await times(40, (n) => either(n).putIfAbsent(table, 'race', bytes(`${n}`), inAnHour()));
    const winner = found.indexOf(undefined);
    expect(found.toSpliced(winner, 1).map(String)).toEqual(Array(39).fill(`${winner}`));
  });

  it('lets one of many replace a value', async () => {
    await a.put('accounts', 'swap', bytes('old'), NEVER);
    const won = await times(20, (n) => either(n).replace('accounts', 'swap', bytes('old'), bytes(`${n}`), NEVER));
    expect(won.filter(Boolean)).toHaveLength(1);
    expect(String(await b.get('accounts', 'swap'))).toBe(`${won.indexOf(true)}`);
  });

  it('treats what has expired as absent, and honours an expiry that was put off', async () => {
    const soon = Date.now() + 300;
    await a.put('claims', 'renewed', bytes('x'), soon);
    await a.put('claims', 'renewed', bytes('x'), NEVER);
    await a.put('claims', 'short', bytes('5'), soon);
    await a.append('short', bytes('old'), { ...ROOMY, expiry: soon });
    await eventually(async () => expect(await b.get('claims', 'short')).toBeUndefined());
    expect((await collect(b.entries('claims'))).map(({ key }) => key)).toEqual(['renewed']);
    expect(await b.replace('claims', 'short', bytes('5'), bytes('y'), NEVER)).toBe(false);
    expect(await b.putIfAbsent('claims', 'short', bytes('y'), NEVER)).toBeUndefined();
    await eventually(async () => expect(await b.read('short', 0, 99)).toEqual([]));
    expect(await b.append('short', bytes('new'), ROOMY)).toBe(0);
    expect(await b.read('short', 0, 99)).toEqual([{ offset: 0, value: bytes('new') }]);
  });

  it.each(['records', 'markers'])('lists each entry of a large %s table once, with its expiry', async (table) => {
    const expiry = inAnHour();
    const all = Array.from({ length: 600 }, (_, n) => ({ key: `${1000 + n}`, value: bytes(`${n}`), expiry }));
    await Promise.all(all.toReversed().map(({ key, value }) => a.put(table, key, value, expiry)));
    const listed = await collect(b.entries(table));
    expect(table === 'records' ? listed : listed.sort((x, y) => x.key - y.key)).toEqual(all);
  });

  it.each(['settings', 'challenges'])('keeps %s as a map would, whatever the keys and bytes', async (table) => {
    const model = new Map();
    const key = fc.constantFrom('', ' ', 'a', 'a/b', '{a}', '*', '~'.repeat(256));
    const value = fc.constantFrom([], [0], [255, 254, 0]).map((each) => Uint8Array.from(each));
    const step = fc.tuple(fc.constantFrom('put', 'putIfAbsent', 'replace', 'delete'), key, value, value);
    for (const [action, name, one, other] of fc.sample(step, 150)) {
      const held = model.get(name);
      if (action === 'put') await a.put(table, name, one, NEVER);
      if (action === 'putIfAbsent') expect(await a.putIfAbsent(table, name, one, inAnHour())).toEqual(held);
      const matches = action === 'replace' && held?.equals(other) === true;
      if (action === 'replace') expect(await a.replace(table, name, other, one, NEVER)).toBe(matches);
      if (action === 'delete') await a.delete(table, name).then(() => model.delete(name));
      if (action === 'put' || matches || (action === 'putIfAbsent' && !held)) model.set(name, Buffer.from(one));
      expect(await b.get(table, name)).toEqual(model.get(name));
    }
    expect(new Map((await collect(b.entries(table))).map((entry) => [entry.key, entry.value]))).toEqual(model);
  });

  it('keeps a log as a bounded list would', async () => {
    const limits = { entries: 4, bytes: 12 + 3 * overhead, expiry: inAnHour() };
    const step = fc.tuple(fc.constantFrom('append', 'append', 'trim', 'read'), fc.nat(8), fc.nat(10));
    const run = async (steps) => {
      const log = randomUUID();
      let [held, next] = [[], 0];
      const size = (entries) => entries.reduce((sum, { value }) => sum + value.length + overhead, 0);
      for (const [action, n, maxBytes] of steps) {
        const from = held.filter(({ offset }) => offset >= n);
        if (action === 'append') {
          const fits = held.length < limits.entries && size(held) + n + overhead <= limits.bytes;
          expect(await a.append(log, new Uint8Array(n).fill(200), limits)).toBe(fits ? next : undefined);
          if (fits) held.push({ offset: next++, value: Buffer.alloc(n, 200) });
        } else if (action === 'trim') {
          await b.trim(log, n);
          held = from;
        } else {
          const page = from.filter((_, index) => index === 0 || size(from.slice(0, index + 1)) <= maxBytes);
          expect(await b.read(log, n, maxBytes)).toEqual(page);
        }
      }
      expect(await b.read(log, 0, 999)).toEqual(held);
    };
    await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 15 }), run), { numRuns: 12 });
  });

  it('gives concurrent appends offsets without holes', async () => {
    const offsets = await times(50, (n) => either(n).append('busy', bytes(`${n}`), ROOMY));
    const read = await a.read('busy', 0, 9999);
    expect(read.map(({ value }) => offsets[Number(value)])).toEqual([...offsets.keys()]);
  });

  it('says truthfully whether anyone listens, and keeps messages in order', async () => {
    await times(12, async (n) => {
      const [channel, heard] = [`node ${n}`, []];
      expect(await a.publish(channel, bytes('early'))).toBe(false);
      const stop = await b.subscribe(channel, (message) => heard.push(message[1]));
      (await b.subscribe(channel, () => {}))();
      expect(await times(20, (m) => a.publish(channel, Uint8Array.of(255, m)))).not.toContain(false);
      await eventually(() => expect(heard).toEqual([...Array(20).keys()]));
      stop();
      await eventually(async () => expect(await a.publish(channel, bytes('late'))).toBe(false));
    });
  });

  it('refuses a bad name without failing the writes beside it', async () => {
    const names = ['x'.repeat(257), 'fine', 'é', 'a\n'];
    const results = await Promise.allSettled(names.map((name) => a.put('mailboxes', name, bytes(''), NEVER)));
    expect(results.map(({ reason }) => reason?.code)).toEqual(['STORE_KEY', undefined, 'STORE_KEY', 'STORE_KEY']);
  });

  it('finishes the writes under way when it closes, and then refuses', async () => {
    const store = await open(server);
    await Promise.all([store.put('spent', 'last', bytes('x'), NEVER), store.close(), store.close()]);
    await expect(store.ping()).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
    expect(await a.get('spent', 'last')).toEqual(bytes('x'));
  });

  return () => ({ server, a, b });
}

function outages(current) {
  it('refuses while Redis is dead, and comes back with its data and only its live listeners', async () => {
    const { server, a, b } = current();
    const heard = [];
    await b.subscribe('stays', (message) => heard.push(String(message)));
    const stop = await b.subscribe('leaves', () => {});
    await a.putIfAbsent('spent', 'before', bytes('x'), inAnHour());
    await server.kill();
    stop();
    const refused = { code: 'STORE_UNAVAILABLE' };
    await expect(a.putIfAbsent('spent', 'during', bytes('x'), inAnHour())).rejects.toMatchObject(refused);
    await expect(a.publish('stays', bytes('during'))).rejects.toMatchObject(refused);
    await expect(collect(a.entries('spent'))).rejects.toMatchObject(refused);
    await server.restart();
    await eventually(async () => expect(await a.publish('stays', bytes('after'))).toBe(true));
    await eventually(async () => {
      expect(heard).toEqual(['after']);
      expect(await a.publish('leaves', bytes('after'))).toBe(false);
      expect(await b.get('spent', 'before')).toEqual(bytes('x'));
      expect(await b.get('spent', 'during')).toBeUndefined();
    });
  });
}

const openRedis = ({ url }) => openRedisStore(url, silentLogger);

describe('the embedded store', () => void contract(scratchDir, openEmbeddedStore));

describe('the encrypted store', () => {
  const cipher = new Cipher(new DataKey(Buffer.alloc(32)));
  contract(scratchDir, async (dir) => new EncryptedStore(await openEmbeddedStore(dir), cipher), SEAL_OVERHEAD);
});

describeWith(['redis-server'], 'the Redis store', () => outages(contract(startRedis, openRedis)));

describeWith(['redis-server'], 'the Redis Cluster store', () => {
  const current = contract(startRedisCluster, openRedis);
  outages(current);

  it('follows a channel whose slot moves', async () => {
    const { server, a, b } = current();
    const heard = new Set();
    await eventually(() => b.subscribe('moving', (message) => heard.add(String(message))));
    const slot = await server.nodes[0].command('cluster', 'keyslot', 'tacet:0:moving');
    const heir = server.nodes[slot < 5461 ? 1 : 0];
    const id = await heir.command('cluster', 'myid');
    await heir.command('cluster', 'setslot', slot, 'importing', await server.nodes[2].command('cluster', 'myid'));
    for (const node of new Set([heir, ...server.nodes])) await node.command('cluster', 'setslot', slot, 'node', id);
    await eventually(async () => {
      expect(await heir.command('pubsub', 'shardchannels')).toContain('moving');
      expect(await a.publish('moving', bytes('found'))).toBe(true);
      expect([...heard]).toEqual(['found']);
    });
  });

  it('names the scheme to use when a cluster is given as one server', async () => {
    await expect(openRedis(current().server.nodes[0])).rejects.toThrow('redis+cluster://');
  });
});
