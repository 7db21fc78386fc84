import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KeyRing, readSchedule, retireKeys } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { DEFAULT_CELL } from '@tacet/shared/directory';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import { startRedis } from '../../test/support/redis.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { openSchedule } from '../src/front/keys/schedule.ts';
import { SealFolder, stepSeal } from '../src/front/keys/seals.ts';

const HOUR = 3_600_000;
const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString('hex');
const secretsOf = (periods: KeyRing['periods']) =>
  periods.flatMap(({ secretKey, tokenKeys }) => [secretKey, ...tokenKeys.map((key) => key.privateKey!)]).map(hex);

function skewedClock() {
  const real = Date.now;
  const clock = { aheadMs: 0 };
  const spy = vi.spyOn(Date, 'now').mockImplementation(() => real() + clock.aheadMs);
  onTestFinished(() => spy.mockRestore());
  return clock;
}

/** Nodes of one gateway, and a thief who has every value that the store ever held, as its files might give them up. */
function fleetOf(redis?: string) {
  const [values, folders, warnings] = [[] as Uint8Array[], new Set<string>(), [] as string[]];
  const logger = Object.assign(Object.create(silentLogger), {
    warn: (...parts: unknown[]) => warnings.push(String(parts.at(-1))),
  });
  let first: Awaited<ReturnType<typeof openState>> | undefined;
  async function node(data = scratchDir()) {
    const identityFile = first && join(first.data, 'identity.pem');
    const state = await openState({ data: first?.data ?? data, redis, identityFile }, silentLogger);
    first ??= state;
    folders.add(data);
    const replace = state.store.replace.bind(state.store);
    state.store.replace = async (table, key, expected, value, expiry) => {
      const written = await replace(table, key, expected, value, expiry);
      if (written && table === 'keys') values.push(expected, value);
      return written;
    };
    const key = () => crypto.getRandomValues(new Uint8Array(32));
    const makeTokenKeys = async () => [{ scope: 'all', publicKey: key(), privateKey: key() }];
    const own = { ...state, data };
    const ring = new KeyRing(own, { periodMs: HOUR, cell: DEFAULT_CELL, makeTokenKeys }, logger);
    let stopped: Promise<void> | undefined;
    const stop = () => (stopped ??= ring.close().then(() => state.close()));
    onTestFinished(stop);
    await ring.sync();
    return { ring, state: own, stop };
  }
  async function stolen() {
    const seals = (await Promise.all([...folders].map((data) => new SealFolder(data).read()))).flat();
    const found = new Set<string>();
    for (const value of values) {
      const stored = await readSchedule({ ...first!, store: { get: async () => value } as never });
      for (const seal of [undefined, ...seals]) {
        const schedule = openSchedule(stored, seal && stepSeal(seal, stored.seal?.step ?? 0));
        for (const secret of secretsOf(schedule?.periods ?? [])) found.add(secret);
      }
      const listed = Buffer.from(first!.identity.unwrap(value)).toString();
      expect(listed).not.toMatch(/secretKey|privateKey/);
    }
    return [...found].sort();
  }
  return { node, stolen, warnings };
}

describe('a gateway on its own', () => {
  it('leaves no way to an expired or retired key, with its store, identity key and folder together', async () => {
    const [clock, { node, stolen }] = [skewedClock(), fleetOf()];
    const { ring, state } = await node();
    const first = ring.periods[0]!;
    clock.aheadMs = first.end + ring.overlapMs - Date.now();
    await ring.sync();
    expect(ring.periods).not.toContainEqual(first);
    expect(await stolen()).toEqual(secretsOf(ring.periods).sort());
    // The command alone does it, for a gateway that is stopped.
    await retireKeys(state);
    expect(await stolen()).toEqual([]);
  });

  it('keeps its keys across a restart, and retires them with the cause if their seal is lost or damaged', async () => {
    const { node, warnings } = fleetOf();
    let gateway = await node();
    const { data } = gateway.state;
    const restart = async (meanwhile = () => {}) => {
      const before = gateway.ring.periods[0]!;
      await gateway.stop();
      meanwhile();
      gateway = await node(data);
      return gateway.ring.periods[0]!.generation > before.generation;
    };
    const seal = () => join(data, 'seals', readdirSync(join(data, 'seals'))[0]!);
    expect([await restart(), warnings]).toEqual([false, []]);
    expect(await restart(() => rmSync(seal()))).toBe(true);
    expect(await restart(() => writeFileSync(seal(), readFileSync(seal()).reverse()))).toBe(true);
    expect(warnings).toEqual([expect.stringMatching(/seal/), expect.stringMatching(/seal/)]);
  });

  it('seals the keys of version 1, and keeps them', async () => {
    const data = scratchDir();
    cpSync(join(import.meta.dirname, '../../test/fixtures/formats-1/gateway'), data, { recursive: true });
    const state = await openState({ data }, silentLogger);
    onTestFinished(() => state.close());
    const before = openSchedule(await readSchedule(state), undefined)!;
    skewedClock().aheadMs = before.periods[0]!.start + HOUR - Date.now();
    const ring = new KeyRing(state, { periodMs: 6 * HOUR, cell: DEFAULT_CELL, makeTokenKeys: async () => [] });
    await ring.sync();
    expect(secretsOf(ring.periods)).toEqual(secretsOf(before.periods));
    expect(openSchedule(await readSchedule(state), undefined)).toBeUndefined();
  });

  it.for([
    ['two days', 48 * HOUR, true],
    ['twenty minutes', HOUR / 3, false],
  ] as const)('recovers from a clock that was %s ahead, and says so', async ([, aheadMs, restarts]) => {
    const [clock, { node, warnings }] = [skewedClock(), fleetOf()];
    let gateway = await node();
    const { generation } = gateway.ring.current!;
    clock.aheadMs = aheadMs;
    await gateway.ring.sync();
    clock.aheadMs = 0;
    if (restarts) gateway = await gateway.stop().then(() => node(gateway.state.data));
    await gateway.ring.sync();
    await gateway.ring.sync();
    expect(gateway.ring.current!.generation).toBeGreaterThan(generation);
    expect(warnings).toEqual([expect.stringMatching(/The clock has shown/)]);
  });
});

describeWith(['redis-server'], 'a fleet', () => {
  let redis: Awaited<ReturnType<typeof startRedis>>;
  const freshFleet = async () => {
    await redis.command('flushall');
    return fleetOf(redis.url);
  };
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis?.close());

  it('hands its keys to a node with an empty folder, and every node erases the old ones', async () => {
    const [clock, { node, stolen, warnings }] = [skewedClock(), await freshFleet()];
    const [a, b] = [await node(), await node()];
    const agree = async () => {
      await Promise.all([a.ring.sync(), b.ring.sync()]);
      expect(secretsOf(b.ring.periods)).toEqual(secretsOf(a.ring.periods));
      expect(await stolen()).toEqual(secretsOf(a.ring.periods).sort());
    };
    clock.aheadMs = a.ring.periods[0]!.end + a.ring.overlapMs - Date.now();
    await agree();
    // From a machine that is no node, and has no seal.
    await retireKeys({ ...a.state, data: scratchDir() });
    await agree();
    expect(warnings).toEqual([]);
  });

  it('lets a node that missed a rotation catch up alone', async () => {
    const [clock, { node, warnings }] = [skewedClock(), await freshFleet()];
    const [a, b] = [await node(), await node()];
    await b.stop();
    clock.aheadMs = HOUR;
    await a.ring.sync();
    await a.stop();
    expect(secretsOf((await node(b.state.data)).ring.periods)).toEqual(secretsOf(a.ring.periods));
    expect(warnings).toEqual([]);
  });

  it('retires its keys if every node has lost its folder', async () => {
    const { node, warnings } = await freshFleet();
    const a = await node();
    await a.stop();
    expect((await node()).ring.current!.generation).toBeGreaterThan(a.ring.current!.generation);
    expect(warnings).toEqual([expect.stringMatching(/no other node has it/)]);
  });
});
