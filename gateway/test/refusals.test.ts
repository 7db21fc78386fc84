import { randomBytes } from 'node:crypto';
import { encodeRequest } from '@tacet/shared/bhttp';
import { ClientCall, type Frame, NO_BYTES } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import fc from 'fast-check';
import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { openBare } from '../src/front/calls/bare.ts';
import { answer, markerStore, requestOf, startNode } from './support/call-node.ts';

const START = 1_800_000_000_000;
const MINUTE = 60_000;
const CELL = { up: 900, down: 900 };

beforeEach(() => void vi.useFakeTimers({ now: START, toFake: ['Date'] }));
afterEach(() => void vi.useRealTimers());
const pass = (ms: number) => vi.setSystemTime(Date.now() + ms);

/** A gateway that counts how often its agent is called, and whose troubles can be set. */
function troubled() {
  const store = markerStore();
  const world = { runs: 0, refusal: '', afterRun: '', store, node: undefined as any, restart };
  function restart() {
    world.node?.table.close();
    const fault = (code: string) => (code === 'crash' ? new TypeError('Unforeseen.') : new TacetError(code, 'No.'));
    const admit = async () => {
      if (world.refusal) throw fault(world.refusal);
    };
    const handle = async () => {
      world.runs++;
      if (world.afterRun) throw fault(world.afterRun);
      return answer();
    };
    world.node = startNode({ store, admit, handle });
  }
  restart();
  return world;
}

const REFUSALS = ['TOKEN_EARLY', 'TOKEN_EXPIRED', 'TOKEN_SCOPE', 'OVERLOADED', 'STORE_UNAVAILABLE', 'crash'];
const step = fc.record({
  waitMs: fc.constantFrom(0, 0, 0, 200, 3000, 94_000, 4 * MINUTE, 12 * MINUTE),
  refusal: fc.constantFrom('', '', '', ...REFUSALS),
  afterRun: fc.constantFrom('', 'STORE_UNAVAILABLE', 'crash'),
  store: fc.constantFrom('up', 'up', 'up', 'up', 'down', 'full', 'unconfirmed'),
  event: fc.constantFrom('', '', '', '', 'drain', 'restart', 'flood'),
  relay: fc.constantFrom('forward', 'forward', 'keep the cell', 'keep the answer', 'replay'),
  pick: fc.nat(),
});
const skews = fc.constantFrom(0, 0, 406_000, -406_000, 20 * MINUTE, -20 * MINUTE, 2000 * MINUTE);

async function strike(world: ReturnType<typeof troubled>, { waitMs, refusal, afterRun, store, event }: any) {
  pass(waitMs);
  if (event === 'restart') world.restart();
  if (event === 'drain') world.node.admissions.draining = true;
  // Others' refusals use up what may be recorded.
  if (event === 'flood') for (let n = 0; n < 12; n++) await world.node.call(undefined, { minute: farAhead(n) }).open();
  Object.assign(world, { refusal, afterRun });
  world.store.state = store;
}
const farAhead = (n: number) => Math.floor(Date.now() / MINUTE) + Math.ceil(800 / 2 ** n) + 6;

/** Every trouble passes, and the relay sends all that it has, now and whenever a clock might have caught up. */
async function replayAll(world: ReturnType<typeof troubled>, skew: number, replay: () => Promise<unknown>) {
  Object.assign(world, { refusal: '', afterRun: '' });
  world.store.state = 'up';
  for (const at of [Date.now(), Date.now() + 94_000, START + skew, START + skew + 4 * MINUTE].sort()) {
    vi.setSystemTime(Math.max(at, Date.now()));
    world.restart();
    await replay();
  }
}

it('a call runs at most once, and never if it was refused, whatever a relay drops or repeats', async () => {
  const seen = new Set<string>();
  const scenario = fc.asyncProperty(skews, fc.array(step, { minLength: 1, maxLength: 8 }), async (skew, steps) => {
    vi.setSystemTime(START);
    const world = troubled();
    const target = { id: randomBytes(16), agent: 'a', operation: 'SendMessage', credential: NO_BYTES } as const;
    const call = new ClientCall({ ...target, request: requestOf() });
    const cells: { frame: Frame; sentAt: number }[] = [];
    // A client may take any error frame at its word, so those that could still reach one count, delivered or not.
    const told: string[] = [];
    const forward = async ({ frame, sentAt }: (typeof cells)[number]) => {
      const reply = await world.node.ask(frame);
      if (reply?.kind === 'error' && !frame.abort && Date.now() - sentAt < MINUTE) told.push(reply.code);
      return reply;
    };
    for (const each of steps) {
      await strike(world, each);
      if (each.relay === 'replay' && cells.length > 0) await forward(cells[each.pick % cells.length]!);
      if (each.relay === 'replay' || call.outcome) continue;
      const flight = call.cell(CELL, Date.now() + skew);
      cells.push({ frame: flight.frames[0]!, sentAt: Date.now() });
      const reply = each.relay === 'keep the cell' ? undefined : await forward(cells.at(-1)!);
      if (reply && each.relay === 'forward') flight.deliver(reply, Date.now() + skew);
      flight.end(Date.now() + skew, reply ? undefined : new TacetError('OVERLOADED', 'The relay answered 503.'));
    }
    await replayAll(world, skew, async () => {
      for (const cell of cells) await forward(cell);
    });
    const refusals = [...told, call.outcome?.error?.code].filter((code) => code && code !== 'OUTCOME_UNKNOWN');
    expect(world.runs, `${refusals}`).toBeLessThanOrEqual(refusals.length > 0 ? 0 : 1);
    for (const code of [...refusals, `ran ${world.runs}`]) seen.add(code!);
  });
  await fc.assert(scenario, { numRuns: 600 });
  expect([...seen].sort()).toEqual(['CLOCK_SKEW', 'TOKEN_EARLY', 'TOKEN_EXPIRED', 'TOKEN_SCOPE', 'ran 0', 'ran 1']);
});

it('a standard request runs at most once, and never if it was refused, whatever a relay repeats', async () => {
  const seen = new Set<string>();
  const dates = fc.option(skews, { nil: undefined });
  const scenario = fc.asyncProperty(dates, fc.array(step, { minLength: 1, maxLength: 5 }), async (skew, steps) => {
    vi.setSystemTime(START);
    const world = troubled();
    const message = { messageId: 'm', role: 'ROLE_USER', parts: [{ text: 'hello' }] };
    const plaintext = encodeRequest({
      method: 'POST',
      scheme: 'https',
      authority: 'a',
      path: '/',
      headers: skew === undefined ? [] : [['date', new Date(START + skew).toUTCString()]],
      content: Buffer.from(JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params: { message } })),
    });
    const refusals: string[] = [];
    const forward = async () => {
      const options = { ...world.node, idKey: new Uint8Array(32), keysEndAt: () => START + 720 * MINUTE };
      const outcome = await openBare({ enc: new Uint8Array(32), plaintext, knownLength: true }, options);
      const code = 'response' in outcome && /"title":"(\w+)"/.exec(Buffer.from(outcome.response).toString())![1]!;
      if (code && Date.now() < START + MINUTE && !['OUTCOME_UNKNOWN', 'REPLAYED'].includes(code)) refusals.push(code);
    };
    for (const each of steps) {
      await strike(world, each);
      await forward();
    }
    await replayAll(world, skew ?? 0, forward);
    expect(world.runs, `${refusals}`).toBeLessThanOrEqual(refusals.length > 0 ? 0 : 1);
    for (const code of [...refusals, `ran ${world.runs}`]) seen.add(code);
  });
  await fc.assert(scenario, { numRuns: 400 });
  expect([...seen]).toEqual(expect.arrayContaining(['CLOCK_SKEW', 'GATEWAY_STOPPING', 'OVERLOADED', 'ran 1']));
});

it.each([
  [406_000, 'CLOCK_SKEW'],
  [-406_000, 'CLOCK_SKEW'],
  [14 * 60 * MINUTE, 'CLOCK_SKEW'],
  [-1e12, 'CLOCK_SKEW'],
  [1e12, 'OUTCOME_UNKNOWN'],
])('a client whose clock is off by %i ms is told so in answer to its first frame', async (skew, code) => {
  const call = startNode().call(undefined, { minute: Math.floor((START + skew) / MINUTE) });
  expect(await call.open()).toMatchObject({ kind: 'error', code, message: expect.stringMatching(/clock.*2027-01-15/) });
});

it("a call that the gateway's own wrong clock refused does not run once that clock is right", async () => {
  const world = troubled();
  const call = world.node.call();
  pass(2 * 24 * 60 * MINUTE);
  expect(await call.open()).toMatchObject({ code: 'CLOCK_SKEW' });
  vi.setSystemTime(START);
  await call.open();
  expect(world.runs).toBe(0);
});

it('a call that meets a passing fault is told to wait, and runs under the same id afterwards', async () => {
  const world = troubled();
  const call = world.node.call();
  world.store.state = 'down';
  expect(await call.open()).toMatchObject({ kind: 'retry', cause: { code: 'STORE_UNAVAILABLE' } });
  world.store.state = 'up';
  world.node.admissions.draining = true;
  expect(await call.open()).toMatchObject({ kind: 'retry', cause: { code: 'GATEWAY_STOPPING' } });
  world.node.admissions.draining = false;
  expect(await call.open()).toMatchObject({ kind: 'data' });
  expect(world.runs).toBe(1);
});

it.each([0, 600])('refusals fill the store no faster than a fixed rate, for minutes %i ahead', async (ahead) => {
  const world = troubled();
  world.refusal = 'TOKEN_EXPIRED';
  for (let sent = 0; sent < 3000; sent++) {
    await world.node.call(undefined, { minute: Math.floor(Date.now() / MINUTE) + ahead }).open();
    pass(1);
  }
  expect(world.store.size()).toBeGreaterThan(0);
  expect(world.store.size()).toBeLessThanOrEqual((400 * 16) / (16 + ahead * 0.9));
  // With nothing left to record it in, a permanent cause is still told.
  world.refusal = 'TOKEN_MISSING';
  for (let sent = 0; sent < 120; sent++)
    expect(await world.node.call().open()).toMatchObject({ code: 'TOKEN_MISSING' });
});
