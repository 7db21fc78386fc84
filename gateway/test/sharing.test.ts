import { setImmediate as nextTurn } from 'node:timers/promises';
import { Budget, SMALL_BYTES } from '@tacet/runtime/limits';
import { TacetError } from '@tacet/shared/errors';
import fc from 'fast-check';
import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { answer, requestOf, startNode } from './support/call-node.ts';

const KiB = 1024;
const MiB = 1024 * KiB;
const MINUTE = 60_000;

beforeEach(() => void vi.useFakeTimers({ toFake: ['Date', 'setInterval', 'clearInterval'] }));
afterEach(() => void vi.useRealTimers());

it('every message is read to its end, within the budget and the largest message, in whatever order they grow', async () => {
  const messages = fc.array(fc.record({ size: fc.integer({ min: 1, max: 64 }), known: fc.boolean() }), {
    maxLength: 30,
  });
  const scenario = fc.asyncProperty(messages, fc.scheduler(), async (all, order) => {
    const budget = new Budget(100 * MiB);
    const read = async (message: (typeof all)[number]) => {
      for (let part = 1; part <= 4; part++) {
        await order.schedule(Promise.resolve());
        const [bytes, expected] = [(message.size * MiB * part) / 4, message.known ? message.size * MiB : 0];
        await new Promise((done) => budget.grow(message, { bytes, expected, done }));
        expect(budget.used).toBeLessThanOrEqual(164 * MiB);
        expect(budget.full).toBe(false);
      }
      budget.hold(message, 0);
    };
    await order.waitFor(Promise.all(all.map(read)));
    expect(budget.used).toBe(0);
  });
  await fc.assert(scenario, { numRuns: 60 });
});

/** A node whose agent answers with as many bytes as the path says. `read` is the sizes that it has been let to hold. */
function sized(options = {}) {
  const read: number[] = [];
  const handle = async ({ path, reserve }: any) => {
    const size = Number(path.slice(1));
    await reserve(size);
    read.push(size);
    return answer(size);
  };
  const node = startNode({ handle, budgetBytes: { paid: 16 * MiB, free: 4 * MiB }, ...options });
  const ask = async (size: number, changes = {}) => {
    const call = node.call(requestOf(`/${size}`), changes);
    await call.open();
    await nextTurn();
    return call;
  };
  return { ...node, read, ask };
}

describe('memory', () => {
  it('huge answers to slow callers wait for each other, and smaller ones go on', async () => {
    const { ask, read, table } = sized();
    const huge = [];
    for (let count = 0; count < 20; count++) huge.push(await ask(5 * MiB));
    expect(read).toHaveLength(3);
    await ask(MiB);
    for (let count = 0; count < 100; count++) await ask(KiB);
    expect(read).toHaveLength(104);
    expect(table.full).toBe(false);
    await huge[0]!.send({ abort: true });
    await huge[1]!.send({ abort: true });
    await nextTurn();
    expect(read.slice(104)).toContain(5 * MiB);
  });

  it('a caller that stops reading keeps its answer until another call needs the room, and one that reads keeps it then', async () => {
    const { ask, read } = sized();
    const [slow, ...stopped] = [await ask(5 * MiB), await ask(5 * MiB), await ask(5 * MiB)];
    let ack = 0;
    const minutes = async (count: number) => {
      for (let half = 0; half < 2 * count; half++) {
        ack += (await slow!.send({ ack })).data.length;
        for (const call of stopped) await call.send();
        await vi.advanceTimersByTimeAsync(MINUTE / 2);
      }
    };
    const kinds = () => Promise.all([slow!, ...stopped].map(async (call) => (await call.send()).code ?? 'open'));
    await minutes(5);
    expect(await kinds()).toEqual(['open', 'open', 'open']);
    await ask(5 * MiB);
    await minutes(0.5);
    expect(read).toHaveLength(4);
    expect(await kinds()).toEqual(['open', 'OUTCOME_UNKNOWN', 'open']);
  });

  it('a large upload waits for room without losing its call, and a small one passes it', async () => {
    const { ask, call, read } = sized();
    const held = [await ask(5 * MiB), await ask(5 * MiB), await ask(5 * MiB)];
    const request = requestOf('/7', 2 * MiB);
    const upload = call(request);
    expect(await upload.open()).toMatchObject({ kind: 'retry', cause: { code: 'OVERLOADED' } });
    expect(await call(requestOf('/8', 50 * KiB)).open()).toMatchObject({ kind: 'data' });
    for (const each of held) await each.send({ abort: true });
    expect(await upload.open()).toMatchObject({ kind: 'data', received: request.length });
    await nextTurn();
    expect(read.slice(3)).toEqual([8, 7]);
  });

  it('a node says that it is full exactly when it defers a small call', async () => {
    const { ask, call, table } = sized({ budgetBytes: { paid: 10 * SMALL_BYTES, free: MiB } });
    for (let count = 0; count < 10; count++) {
      expect(table.full).toBe(false);
      await ask(SMALL_BYTES - 10);
    }
    await ask(1000);
    expect(table.full).toBe(true);
    expect(await call().open()).toMatchObject({ kind: 'retry', cause: { code: 'OVERLOADED' } });
    await vi.advanceTimersByTimeAsync(3 * MINUTE);
    expect(table.full).toBe(false);
  });

  it('replies that nobody paid for stay within a budget of their own, and the largest yield', async () => {
    const handle = async ({ path }: any) => answer(Number(path.slice(1)));
    const { ask, table } = sized({ handle });
    const small = await ask(KiB, { operation: 'ReadMailbox' });
    for (let count = 0; count < 30; count++) await ask(MiB, { operation: 'ReadMailbox' });
    expect(table.heldBytes).toBeLessThan(4 * MiB);
    expect(await small.send()).toMatchObject({ kind: 'data' });
  });
});

describe('places', () => {
  const FIRST_BYTE = Uint8Array.of(0);

  it('a flood of unfinished offers keeps no other offer out', async () => {
    const { call, table } = startNode({ maxOpen: 50 });
    for (let count = 0; count < 200; count++) await call(undefined, { operation: 'GetChannelOffer' }).open(FIRST_BYTE);
    expect(table.size).toBe(50);
    const offer = call(undefined, { operation: 'GetChannelOffer' });
    await offer.open();
    expect(await offer.send()).toMatchObject({ end: true });
  });

  it("a credential that opens too many calls loses its own, and not another's", async () => {
    const { call } = startNode({ maxOpen: 50 });
    const reader = (secret: number) => call(undefined, { operation: 'ReadMailbox', credential: Uint8Array.of(secret) });
    const other = reader(1);
    await other.open();
    for (let count = 0; count < 200; count++) await reader(2).open();
    expect(await other.send()).toMatchObject({ kind: 'data' });
  });

  it('an upload that stands still yields its place, however often it polls, and a running call does not', async () => {
    const { call } = startNode({ maxOpen: 70, handle: () => new Promise(() => {}) });
    const [stuck, ...running] = Array.from({ length: 70 }, () => call());
    await stuck!.open(FIRST_BYTE);
    for (const each of running) await each.open();
    expect(await call().open()).toMatchObject({ kind: 'retry' });
    await vi.advanceTimersByTimeAsync(6000);
    await stuck!.send();
    expect(await call().open()).toMatchObject({ kind: 'data' });
    expect(await stuck!.send()).toMatchObject({ code: 'OUTCOME_UNKNOWN' });
    expect(await call().open()).toMatchObject({ kind: 'retry' });
    expect(await call(undefined, { agent: 'another' }).open()).toMatchObject({ kind: 'data' });
  });

  it('first frames that take no token, or show a bad one, keep no paying call from being decided', async () => {
    const admit = async ({ operation, credential }: any) => {
      if (credential.length > 0) throw new TacetError('TOKEN_INVALID', 'Forged.');
      if (operation !== 'SendMessage') await new Promise(() => {});
    };
    const { call, store } = startNode({ admit });
    const { get, putIfAbsent } = store;
    store.get = store.putIfAbsent = () => new Promise(() => {});
    for (let count = 0; count < 300; count++) {
      void call(undefined, { operation: 'GetChannelOffer' }).open();
      void call(undefined, { credential: FIRST_BYTE }).open();
      await nextTurn();
    }
    Object.assign(store, { get, putIfAbsent });
    expect(await call().open()).toMatchObject({ kind: 'data' });
  });

  it('first frames past those being decided are told to wait, and are admitted when they come again', async () => {
    let decide = () => {};
    const decided = new Promise<void>((resolve) => (decide = resolve));
    const { call } = startNode({ admit: () => decided });
    const calls = Array.from({ length: 130 }, () => call());
    const kinds = calls.map(async (each) => (await each.open()).kind);
    expect(await Promise.all(kinds.slice(128))).toEqual(['retry', 'retry']);
    decide();
    expect(new Set(await Promise.all(kinds.slice(0, 128)))).toEqual(new Set(['data']));
    expect(await calls[129]!.open()).toMatchObject({ kind: 'data' });
  });

  it('a silent call outlasts many lost cells and a change of keys, and then goes', async () => {
    let backAt = 0;
    const { call, table } = startNode({ callersBackAt: () => backAt });
    await call().open();
    await vi.advanceTimersByTimeAsync(9 * MINUTE);
    backAt = Date.now() + 3 * MINUTE;
    await vi.advanceTimersByTimeAsync(4 * MINUTE);
    expect(table.size).toBe(1);
    await vi.advanceTimersByTimeAsync(10 * MINUTE);
    expect(table.size).toBe(0);
  });
});
