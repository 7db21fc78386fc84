import { randomBytes } from 'node:crypto';
import { ClientCall, NO_BYTES } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { Pacer } from '@tacet/shared/pacing';
import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { seeded } from '../../shared/test/support/world.ts';
import { answer, requestOf, startNode } from './support/call-node.ts';

const SHAPE = { up: 1024, down: 1792, tickMs: 175 };
const CELL = { up: 900, down: 900 };
const LOST = new TacetError('RELAY_UNREACHABLE', 'Lost.');

beforeEach(() => void vi.useFakeTimers({ now: 1_800_000_000_000, toFake: ['Date', 'setInterval', 'clearInterval'] }));
afterEach(() => void vi.useRealTimers());

const newCall = (request = requestOf()) =>
  new ClientCall({ id: randomBytes(16), agent: 'a', operation: 'SendMessage', credential: NO_BYTES, request });

/** Gives a call a cell in every `gapMs`, until it ends or has had `cells`. Without `ask` they are lost. */
async function give(call: ClientCall, cells: number, gapMs: number, ask?: any, cause = LOST) {
  for (let given = 0; given < cells && !call.outcome; given++) {
    const flight = call.cell(CELL, Date.now());
    const reply = await ask?.(flight.frames[0]);
    if (reply) flight.deliver(reply, Date.now());
    flight.end(Date.now(), reply ? undefined : cause);
    vi.advanceTimersByTime(gapMs);
  }
  return call.outcome && (call.outcome.error ?? 'answered');
}

it.each([1, 2])(
  '200 covered calls all finish, once each, with a fifth of the cells lost each way (%i)',
  async (seed) => {
    const runs: string[] = [];
    const handle = async ({ path }: any) => {
      runs.push(path);
      return answer(6000);
    };
    const { ask } = startNode({ handle });
    const random = seeded(seed);
    const pacer = new Pacer({ now: Date.now(), shapeAt: () => SHAPE, schedule: random, choice: random });
    const calls = Array.from({ length: 200 }, (_, index) => newCall(requestOf(`/${index}`, 1500)));
    for (const call of calls) {
      call.onProgress = () => void call.read();
      pacer.add(call);
    }
    while (calls.some((call) => !call.outcome)) {
      vi.advanceTimersByTime(Math.ceil(pacer.nextAt(Date.now())! - Date.now()));
      for (const { flight } of pacer.fire(Date.now())) {
        const reply = flight && random() > 0.2 && (await ask(flight.frames[0]!, 1700));
        if (reply && random() > 0.2) flight.deliver(reply, Date.now());
        flight?.end(Date.now());
      }
    }
    expect(calls.flatMap((call) => call.outcome?.error ?? [])).toEqual([]);
    expect([runs.length, new Set(runs).size]).toEqual([200, 200]);
  },
);

it.each([2800, 35_000])('a call that gets a cell in %i ms gives up after 16, and names the cause', async (gapMs) => {
  const call = newCall();
  expect(await give(call, 15, gapMs)).toBeUndefined();
  expect(await give(call, 1, gapMs)).toMatchObject({ code: 'OUTCOME_UNKNOWN' });
  expect(call.outcome?.error?.message).toContain('Lost (RELAY_UNREACHABLE).');
});

it('time in which a call is held back, and cells refused for their key, do not count against it', async () => {
  const { ask } = startNode();
  const call = newCall();
  vi.advanceTimersByTime(20 * 60_000);
  await give(call, 20, 100);
  await give(call, 300, 100, undefined, new TacetError('STALE_KEY', 'Retired.'));
  vi.advanceTimersByTime(150_000);
  await give(call, 5, 100);
  expect(await give(call, 5, 100, ask)).toBe('answered');
});

it('a call waits for a gateway that is too busy to fill its replies', async () => {
  const call = newCall();
  for (let cell = 0; cell < 300; cell++) {
    call.cell(CELL, Date.now()).end(Date.now(), cell % 5 === 4 ? LOST : undefined);
    vi.advanceTimersByTime(175);
  }
  expect(await give(call, 5, 100, startNode().ask)).toBe('answered');
});

it('a new call waits through a drain and the restart after it', async () => {
  const [old, call] = [startNode(), newCall()];
  old.admissions.draining = true;
  await give(call, 900, 100, old.ask);
  await give(call, 450, 100);
  expect(await give(call, 5, 100, startNode({ store: old.store }).ask)).toBe('answered');
});

it("a call that the gateway keeps deferring ends as unknown, with the gateway's cause", async () => {
  const [{ ask, store }, call] = [startNode(), newCall()];
  store.state = 'down';
  await give(call, 110, 100, ask);
  expect(call.outcome?.error?.code).toBe('OUTCOME_UNKNOWN');
  expect(call.outcome?.error?.message).toContain('(STORE_UNAVAILABLE)');
});
