import { createPrivateKey } from 'node:crypto';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { silentLogger as logger } from '@tacet/runtime/log';
import * as tlog from '@tacet/shared/tlog';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { startRedis } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { serve, startLitewitness, startWitness } from '../../test/support/witnesses.ts';
import { openRecordBook, RecordLog } from '../src/back/audit/book.ts';
import { intervalIn } from '../src/back/audit/record-log.ts';
import { Identity } from '../src/state/identity.ts';
import { NEVER, openEmbeddedStore, openRedisStore } from '../src/store/index.ts';
import { writeTiles } from '../src/transparency/files.ts';
import {
  monitorLog,
  PublicLog,
  readerFor,
  readLog,
  readSeries,
  Snapshot,
  witnessesOf,
} from '../src/transparency/index.ts';
import { submit } from '../src/transparency/witness.ts';

const seed = Buffer.concat([Buffer.from('302e020100300506032b657004220420', 'hex'), Buffer.alloc(32, 7)]);
const identity = new Identity(createPrivateKey({ key: seed, format: 'der', type: 'pkcs8' }));
const { signal } = new AbortController();
const entry = (n: number, salt = 0) => `keys/v1 ${n} ${n + 1} 1 ${Buffer.alloc(32, salt).toString('base64')}\n`;
const soon = (check: () => unknown) => vi.waitFor(check, { timeout: 15_000, interval: 20 });

async function closing<T extends { close(): unknown }>(opening: T | Promise<T>) {
  const part = await opening;
  onTestFinished(async () => void (await part.close()));
  return part;
}

/** The four calls that a log makes, with no disk to wait for. `failAt` stops the process at that write, done or not. */
function memoryStore(rows = new Map<string, Uint8Array>(), failAt = -1, written = false): any {
  let writes = 0;
  const set = (key: string, value: Uint8Array) => {
    if (writes++ !== failAt || written) rows.set(key, value);
    if (writes > failAt && failAt >= 0) throw new Error('crashed');
    return true;
  };
  return {
    rows,
    get: async (table, key) => rows.get(table + key),
    put: async (table, key, value) => set(table + key, value),
    putIfAbsent: async (table, key, value) => rows.get(table + key) ?? void set(table + key, value),
    replace: async (table, key, expected, value) =>
      !Buffer.compare(rows.get(table + key)!, expected) && set(table + key, value),
  };
}

async function grow(store, size: number, salt = 0) {
  let log = await Snapshot.create({ store, identity }, 'keys', { series: 0, recovery: 0, state: {} });
  while (log.size < size) log = (await log.append([entry(log.size, salt)], {}))!;
  return log;
}
const rootAt = (size: number) => tlog.rootOf(Array.from({ length: size }, (_, n) => tlog.leafHash(entry(n))));

describe('a log in the store', () => {
  it('proves every size from its tiles, and publishes them for a monitor', async () => {
    const [store, dir] = [memoryStore(), scratchDir()];
    const early = await grow(store, 255);
    await writeTiles(early, dir);
    const log = await grow(store, 520);
    await writeTiles(log, dir);
    for (const size of [1, 255, 256, 257, 512, 519]) {
      const old = { size, root: rootAt(size) };
      expect(tlog.openCheckpoint(await log.checkpoint(size))).toMatchObject(old);
      const proof = await log.hashes(tlog.consistencyRanges(size, 520));
      expect(tlog.verifyConsistency(old, proof, { size: 520, root: rootAt(520) })).toBe(true);
    }
    expect(readFileSync(join(dir, 'keys/tile/1/000.p/2')).subarray(0, 32)).toEqual(rootAt(256));
    const read = readerFor(join(dir, 'keys'));
    const seen = [tlog.openCheckpoint(await early.checkpoint())];
    expect(await monitorLog(read, seen)).toMatchObject({ checkpoint: { size: 520 }, events: [] });

    const other = await grow(memoryStore(), 3, 1);
    const { events } = await monitorLog(read, [tlog.openCheckpoint(await other.checkpoint())]);
    expect(events).toMatchObject([{ event: 'fork', leaf: 2 }]);
    await expect(writeTiles(other, dir)).rejects.toMatchObject({ code: 'LOG_FORKED' });
    cpSync(join(dir, 'keys/tile/entries/000'), join(dir, 'keys/tile/entries/001'));
    await expect(monitorLog(read, [])).rejects.toThrow('not those that its checkpoint signs');
  });

  it('goes on with the same tree after a crash at any write', async () => {
    const { rows } = memoryStore();
    await grow(memoryStore(rows), 255);
    for (const written of [false, true]) {
      for (let failAt = 0; failAt < 4; failAt++) {
        const copy = new Map<string, Uint8Array>(rows);
        await expect(grow(memoryStore(copy, failAt, written), 258)).rejects.toThrow('crashed');
        const log = await grow(memoryStore(copy), 260);
        expect(
          await log.hashes([
            [0, 3],
            [0, 260],
          ]),
        ).toEqual([rootAt(3), rootAt(260)]);
      }
    }
  });
});

function sealsInAFleet(open: () => Promise<() => Promise<any>>) {
  it('has one leaf for each interval and each record in one leaf, however many nodes seal and stop', async () => {
    const connect = await open();
    const node = async () => {
      const parts = { store: await connect(), identity, config: { logInterval: 60 }, logger };
      const log = await closing(RecordLog.open(parts));
      return { ...parts, log, book: await openRecordBook({ ...parts, log }) };
    };
    const nodes = [await node(), await node(), await node()];
    for (let n = 0; n < 20; n++) {
      if (n === 10) await nodes[0]!.log.close();
      await Promise.all(nodes.map(({ book }) => book.keep({ record_id: `${n}` })));
    }
    const head = async () => (await readLog<any>(nodes[0]!, 'records'))!;
    await soon(async () => expect((await head()).head.state.offset).toBe(60));
    const busy = (await head()).size;
    await soon(async () => expect((await head()).size).toBeGreaterThan(busy + 1));
    const intervals = (await (await head()).bundle(0)).map(intervalIn);
    for (const [at, { start, from }] of intervals.slice(1).entries()) {
      expect([start, from]).toEqual([intervals[at]!.end, intervals[at]!.to]);
    }
    expect(new Set(intervals.map(({ entry }) => entry.length)).size).toBe(1);
  });
}

describe('the record log in the embedded store', () => {
  sealsInAFleet(async () => {
    const store = await closing(openEmbeddedStore(scratchDir()));
    return async () => store;
  });
});

describeWith(['redis-server'], 'the record log in Redis', () => {
  sealsInAFleet(async () => {
    const { url } = await closing(startRedis());
    return () => closing(openRedisStore(url, logger));
  });
});

describe('a log whose store was restored', () => {
  async function restored(size: number, witnessed?: number) {
    const witness = await closing(startWitness());
    const config = { witnesses: witnessed === undefined ? [] : [witness.setting] };
    if (witnessed) await submit(await grow(memoryStore(), witnessed), witnessesOf(config)[0]!, 0, signal);
    const store = memoryStore();
    await grow(store, size);
    const log = await closing(
      new PublicLog({ store, identity, config, logger }, { kind: 'keys', firstSeries: () => 0, begin: () => ({}) }),
    );
    const sizes = async () => (await readSeries({ store, identity }, 'keys')).map((each) => each.size);
    return { log, sizes, notice: () => store.put('settings', 'recovered-at', Buffer.from('5'), NEVER) };
  }

  it.each([
    ['ends if it has no witnesses', undefined, [3, 0]],
    ['ends if a witness has seen more', 4, [3, 0]],
    ['goes on if its witnesses have seen no more', 3, [3]],
  ])('%s', async (_, witnessed, expected) => {
    const { log, sizes, notice } = await restored(3, witnessed);
    await notice();
    await log.writable(signal);
    expect(await sizes()).toEqual(expected);
  });

  it('ends when only its witnesses can tell', async () => {
    const { log, sizes } = await restored(3, 4);
    await log.spread();
    expect(await sizes()).toEqual([3, 0]);
  });
});

const RECORDED = new URL('./fixtures/litewitness-exchange.json', import.meta.url);

/** A first checkpoint, a later one from a wrong guess at the witness's size, an older one, and a fork. */
async function verdictsOf(setting: string) {
  const [witness] = witnessesOf({ witnesses: [setting] });
  const verdicts: string[] = [];
  for (const [size, salt] of [
    [3, 0],
    [7, 0],
    [5, 0],
    [9, 1],
  ] as const) {
    verdicts.push((await submit(await grow(memoryStore(), size, salt), witness!, 0, signal)).verdict);
  }
  return verdicts;
}
const VERDICTS = ['cosigned', 'cosigned', 'ahead', 'inconsistent'];

describeWith(['litewitness', 'witnessctl', 'ssh-agent'], 'litewitness', () => {
  it('cosigns a log that it knows, and no fork of it', async () => {
    const witness = await closing(startLitewitness());
    expect(new Set(await verdictsOf(witness.setting))).toEqual(new Set(['stranger']));
    witness.addLog(tlog.formatKey(tlog.logKey({ owner: identity.publicKey, kind: 'keys', series: 0 })));
    const exchanges: object[] = [];
    const tap = await closing(
      serve(async (request, response) => {
        const body = await text(request);
        const answer = await fetch(witness.setting.split('@')[1]! + request.url, { method: 'POST', body });
        const reply = await answer.text();
        exchanges.push({ body, status: answer.status, reply });
        response.writeHead(answer.status).end(reply);
      }),
    );
    expect(await verdictsOf(`${witness.key}@${tap.url}`)).toEqual(VERDICTS);
    if (process.env.RECORD_WITNESS)
      writeFileSync(RECORDED, `${JSON.stringify({ key: witness.key, exchanges }, null, 2)}\n`);
  });
});

it('sends what litewitness 0.9 once accepted, and reads its answers', async () => {
  const { key, exchanges } = JSON.parse(readFileSync(RECORDED, 'utf8'));
  const replay = await closing(
    serve(async (request, response) => {
      const { body, status, reply } = exchanges.shift();
      response.writeHead((await text(request)) === body ? status : 400).end(reply);
    }),
  );
  expect(await verdictsOf(`${key}@${replay.url}`)).toEqual(VERDICTS);
});
