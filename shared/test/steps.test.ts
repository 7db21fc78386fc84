import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { decodeResponse, encodeResponseParts } from '../src/bhttp/index.ts';
import { inSteps, joinInSteps, oneAtATime, pause, STEP_BYTES } from '../src/steps/index.ts';

/** Counts the turns of the event loop while `work` runs. */
async function counting<T>(work: (turn: () => number) => Promise<T>) {
  let [turns, done] = [0, false];
  const count = () => void (done || (++turns && setImmediate(count)));
  count();
  const result = await work(() => turns).finally(() => (done = true));
  return { result, turns };
}

it('large jobs take turns, and a turn of the event loop holds one step however many there are', async () => {
  const steps: [job: number, turn: number][] = [];
  const job = async (name: number, turn: () => number) => {
    for (const _ of [1, 2]) await pause().then(() => steps.push([name, turn()]));
  };
  await counting((turn) => Promise.all([0, 1, 2].map((name) => job(name, turn))));
  expect(steps.map(([name]) => name)).toEqual([0, 1, 2, 0, 1, 2]);
  expect(new Set(steps.map(([, turn]) => turn)).size).toBe(6);
});

it('a long stream passes whole and lets other work run, and a short one never waits', async () => {
  const join = (pieces: Buffer[]) =>
    counting(async () => {
      const passed = [];
      const source = (async function* () {
        yield* pieces;
      })();
      for await (const piece of inSteps(source)) passed.push(piece);
      return joinInSteps(passed);
    });
  const pieces = [3, 9 * STEP_BYTES + 1, 0, STEP_BYTES, 7].map((length) => randomBytes(length));
  const long = await join(pieces);
  expect(long.result.equals(Buffer.concat(pieces))).toBe(true);
  expect(long.turns).toBeGreaterThanOrEqual(5);
  expect((await join([randomBytes(1000), randomBytes(1000)])).turns).toBe(1);
});

it.each([0, 63, 64, 20_000])('a response in parts holds its %i bytes of content uncopied', (length) => {
  const [head, content] = [{ status: 200, headers: [['a', 'b'] as const] }, new Uint8Array(randomBytes(length))];
  const parts = encodeResponseParts(head, content);
  expect(parts[1]).toBe(content);
  const read = decodeResponse(Buffer.concat(parts));
  expect({ ...read, content: [...read.content] }).toMatchObject({ ...head, content: [...content] });
});

it('a step waits for the one before, even if that fails', async () => {
  const [inTurn, order] = [oneAtATime(), [] as string[]];
  const first = inTurn(() => sleep(20).then(() => Promise.reject(order.push('first'))));
  await Promise.allSettled([first, inTurn(() => order.push('second'))]);
  expect(order).toEqual(['first', 'second']);
});
