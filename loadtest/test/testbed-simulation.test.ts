import { deflateRawSync } from 'node:zlib';
import { DEFAULT_CELL } from '@tacet/shared/directory';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { PROFILE_NAMES } from '../src/testbed/model.ts';
import { priceOf } from '../src/testbed/price.ts';
import { seededRandom } from '../src/testbed/random.ts';
import { type Simulation, simulate } from '../src/testbed/simulate/simulate.ts';
import { generateWorkflows } from '../src/testbed/workload/generate.ts';
import { weighed } from '../src/testbed/workload/messages.ts';
import { otherWorkloads } from '../src/testbed/workload/others.ts';
import { PUBLISHED_POPULATION } from '../src/testbed/workload/population.ts';
import { textOf } from '../src/testbed/workload/text.ts';

const paper = generateWorkflows(PUBLISHED_POPULATION, 5, seededRandom('simulation'));
const workflows = await Promise.all(paper.map(weighed));
const other = (name: string, count: number) => {
  const workload = otherWorkloads(paper, seededRandom('others')).find((one) => one.name.startsWith(name))!;
  return Promise.all(workload.workflows.slice(0, count).map(weighed));
};
const usual: Simulation = { profile: 'cover', rttMs: 40, loss: 0, cell: DEFAULT_CELL, epochMs: 60_000 };
const record = (changes: Partial<Simulation>, own = workflows) =>
  own.map((workflow) => simulate(workflow, { ...usual, ...changes }, seededRandom(workflow.id)));
const price = (changes: Partial<Simulation>, own = workflows) =>
  priceOf({ busy: record(changes, own), idle: [] }, record({ profile: 'direct' }, own));

test('the default cell costs no more than 1.35 times the time and 4 times the bytes', () => {
  const { timeRatio, bytesRatio } = price({});
  expect(timeRatio).toBeGreaterThan(1);
  expect(timeRatio).toBeLessThan(1.35);
  expect(bytesRatio).toBeLessThan(4);
});

test('through a hub the work takes longer, but at most twice the direct time, at 1.25 times the rate or less', () => {
  const [lane, hub] = [price({}), price({ hub: true })];
  expect(hub.timeRatio).toBeGreaterThan(lane.timeRatio);
  expect(hub.timeRatio).toBeLessThan(2);
  expect(hub.bytes / hub.seconds).toBeLessThan((1.25 * lane.bytes) / lane.seconds);
});

test('an idle client costs at most 14 kB/s, and nothing while it sleeps', () => {
  const idle = workflows.slice(0, 10).map((workflow) => ({ ...workflow, calls: [] }));
  const rate = priceOf({ busy: [], idle: record({}, idle) }, []).idleBytesPerSecond;
  expect(rate).toBeGreaterThan(10_000);
  expect(rate).toBeLessThan(14_000);
  expect(record({ profile: 'interactive' }, idle).flatMap(({ events }) => events)).toEqual([]);
});

test('five token streams at once keep up under cover, in fewer bytes than direct calls take', async () => {
  const { seconds, timeRatio, bytesRatio } = price({}, await other('token', 1));
  expect(seconds).toBeGreaterThan(20);
  expect(timeRatio).toBeLessThan(1.15);
  expect(bytesRatio).toBeLessThan(1);
});

test('the orchestrator’s calls overlap, and some of its workflows outlast an epoch', async () => {
  const recordings = record({}, await other('orchestrator', 24));
  for (const { calls } of recordings) expect(calls![2]!.at).toBeLessThan(calls![1]!.endAt);
  const long = recordings.filter(({ workStart, workEnd }) => workEnd - workStart > usual.epochMs);
  expect(long.length).toBeGreaterThan(0);
  expect(long.length).toBeLessThan(12);
});

test('random content costs more than prose, and a large file leaves the lane only with bulk', async () => {
  expect(price({}, await other('paper, random', 40)).timeRatio).toBeGreaterThan(price({}).timeRatio + 0.05);
  const [file] = await other('2 MB', 1);
  expect(price({}, [file!]).seconds).toBeLessThan(3);
  expect(price({}, [{ ...file!, bulk: false }]).seconds).toBeGreaterThan(100);
});

// The ranges are around what deflate makes of English manuals and licences, in pieces of these lengths.
test.each([
  [200, 1.35, 1.55],
  [1500, 1.85, 2.2],
  [16_000, 2.3, 2.85],
])('prose compresses as English does, and no sentence comes twice (%d bytes)', (length, least, most) => {
  const next = textOf('prose', seededRandom('prose'));
  const texts = Array.from({ length: 10 }, () => next(length));
  const ratio = (10 * length) / texts.reduce((sum, text) => sum + deflateRawSync(text).length, 0);
  expect(ratio).toBeGreaterThan(least);
  expect(ratio).toBeLessThan(most);
  const sentences = texts.join('').split('. ');
  expect(new Set(sentences).size).toBe(sentences.length);
});

test('a direct call takes its gaps and one round trip, and losses make it longer', () => {
  const call = { afterMs: 100, peer: 'a', size: 1, replies: [{ afterMs: 300, size: 1 }] };
  const [{ workStart, workEnd }] = record({ profile: 'direct' }, [{ ...workflows[0]!, calls: [call] }]) as [any];
  expect(workEnd - workStart).toBeCloseTo(440, -1.5);
  expect(price({ profile: 'direct', loss: 0.05 }).timeRatio).toBeGreaterThan(1.03);
});

test.each([false, true])('under cover, busy and idle clients leave the very same trace (meddling: %s)', (meddle) => {
  const some = workflows.slice(0, 8);
  const views = (own: typeof some) => record({ meddle }, own).map(({ events, relay }) => ({ events, relay }));
  const busy = views(some);
  expect(busy).toEqual(views(some.map((workflow) => ({ ...workflow, calls: [] }))));
  expect(busy[0]!.events.length).toBeGreaterThan((2 * 60_000) / DEFAULT_CELL.tickMs);
});

test('every call of any workflow runs once and carries all its bytes, despite losses and a meddling relay', () => {
  const message = fc.record({ afterMs: fc.nat(500), size: fc.nat(30_000) });
  const call = fc
    .tuple(message, fc.array(message, { maxLength: 3 }))
    .map(([request, replies]) => ({ ...request, peer: 'a', replies }));
  fc.assert(
    fc.property(fc.constantFrom(...PROFILE_NAMES), fc.array(call, { minLength: 1, maxLength: 3 }), (profile, calls) => {
      const changes = { profile, loss: 0.02, meddle: profile === 'cover', epochMs: 1000 };
      const [recording] = record(changes, [{ ...workflows[0]!, calls }]);
      const bytes = (items: readonly { size: number }[]) => items.reduce((sum, { size }) => sum + size, 0);
      expect(recording!.calls).toHaveLength(calls.length);
      expect(recording!.workEnd).toBeGreaterThan(recording!.calls!.at(-1)!.endAt);
      const down = recording!.events.filter(({ direction, at }) => direction === 'down' && at <= recording!.workEnd);
      expect(bytes(down)).toBeGreaterThan(bytes(calls.flatMap(({ replies }) => replies)));
    }),
    { numRuns: 60 },
  );
});
