import { DEFAULT_CELL } from '@tacet/shared/directory';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { PROFILE_NAMES } from '../src/testbed/model.ts';
import { priceOf, TARGET } from '../src/testbed/price.ts';
import { seededRandom } from '../src/testbed/random.ts';
import { type Simulation, simulate } from '../src/testbed/simulate/simulate.ts';
import { generateWorkflows } from '../src/testbed/workload/generate.ts';
import { PUBLISHED_POPULATION } from '../src/testbed/workload/population.ts';

const workflows = generateWorkflows(PUBLISHED_POPULATION, 5, seededRandom('simulation'));
const usual: Simulation = { profile: 'cover', rttMs: 40, loss: 0, cell: DEFAULT_CELL, epochMs: 60_000 };
const record = (changes: Partial<Simulation>, own = workflows) =>
  own.map((workflow) => simulate(workflow, { ...usual, ...changes }, seededRandom(workflow.id)));
const price = (changes: Partial<Simulation>) =>
  priceOf({ busy: record(changes), idle: [] }, record({ profile: 'direct' }));

test('the default cell costs no more than 1.5 times the time and 6 times the bytes', () => {
  const { timeRatio, bytesRatio } = price({});
  expect(timeRatio).toBeGreaterThan(1);
  expect(timeRatio).toBeLessThan(TARGET.timeRatio);
  expect(bytesRatio).toBeLessThan(TARGET.bytesRatio);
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
