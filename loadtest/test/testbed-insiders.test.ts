import { DEFAULT_CELL } from '@tacet/shared/directory';
import { expect, test } from 'vitest';
import { scoreGateway } from '../src/testbed/insiders/index.ts';
import { leakyCrowd } from '../src/testbed/insiders/leaky-crowd.ts';
import { probeGateway } from '../src/testbed/insiders/probe.ts';
import { SCRIPT, watchCrowd } from '../src/testbed/insiders/watch.ts';
import { mean, range } from '../src/testbed/numbers.ts';
import { emptyResults, planOf } from '../src/testbed/plan.ts';
import { seededRandom, shuffled } from '../src/testbed/random.ts';
import { toMarkdown } from '../src/testbed/report/markdown.ts';

const cell = { ...DEFAULT_CELL, tickMs: 50 };

test('the gateway finds each planted leak, and links no calls once their phase is taken away', () => {
  const random = seededRandom('leaky');
  const logs = [leakyCrowd(64, DEFAULT_CELL.tickMs, SCRIPT, random)];
  const [gaps, burst, phase, noPhase] = scoreGateway(logs, logs, random).map(({ live }) => live as any);
  for (const caught of [gaps, burst, phase]) expect(caught.low).toBeGreaterThan(0.65);
  expect(noPhase.low).toBeLessThan(noPhase.chance);
  expect(noPhase.high).toBeGreaterThan(noPhase.chance);
});

test('the gateway’s guesses make no use of the truth that scores them', () => {
  const random = seededRandom('mixed');
  const logs = range(4).map(() => {
    const log = leakyCrowd(64, DEFAULT_CELL.tickMs, SCRIPT, random);
    const names = range(SCRIPT.calls).map(() => shuffled(random, range(64)));
    const calls = log.calls.map(({ client, frames }, i) => ({ frames, client: names[i % SCRIPT.calls]![client]! }));
    calls.sort((a, b) => a.frames[0]! - b.frames[0]!);
    return { ...log, calls, draws: shuffled(random, log.draws) };
  });
  for (const { name, live } of scoreGateway(logs, [], random) as any[]) {
    expect(live.low, name).toBeLessThan(live.chance);
    expect(live.high, name).toBeGreaterThan(live.chance);
  }
});

test('a report names an insider that beats chance, and one that missed its planted leak', () => {
  const blind = { accuracy: 0.5, low: 0.4, high: 0.6, chance: 0.5, workflows: 80 };
  const sure = { ...blind, accuracy: 0.98, low: 0.9, high: 1 };
  const insiders = [
    { name: 'sharp', live: sure, control: sure },
    { name: 'perverse', live: { ...blind, accuracy: 0.1, low: 0, high: 0.2 } },
    { name: 'dull', live: blind, control: blind },
  ];
  const text = toMarkdown({ ...emptyResults(planOf({ out: '', quick: true })), insiders });
  expect(text).toMatch(/\| sharp +\| 0.500 +\| 0.980 \(0.90–1.00\) \| 80 /);
  expect(text).toContain('Too far above chance to be luck: sharp.');
  expect(text).toMatch(/below chance: perverse.*treat it as a leak/);
  expect(text).toContain('“dull” missed its planted leak');
  expect(text).not.toContain('“sharp” missed');
});

test('the gateway and the relay observe only live runs', () => {
  expect(planOf({ out: '', quick: true }).parts).toEqual([
    'traffic',
    'workloads',
    'frontier',
    'gateway',
    'relay',
    'hub',
  ]);
  expect(planOf({ out: '', quick: true, mode: 'simulated' }).parts).toEqual(['traffic', 'workloads', 'frontier']);
  expect(() => planOf({ out: '', quick: true, mode: 'simulated', only: ['relay'] })).toThrow(/only live runs/);
});

test('the recording gateway sees every long call, and every account’s own draw', async () => {
  const script = { calls: 2, callMs: 1000, pauseMs: 100, burstCalls: 4, watchMs: 100 };
  const options = { size: 2, cell, random: seededRandom('crowd'), signal: undefined };
  const { calls, draws, burst } = await watchCrowd(options, script, () => {});
  expect(calls.map(({ client }) => client).sort()).toEqual([0, 0, 1, 1]);
  for (const { frames } of calls) {
    expect(frames.at(-1)! - frames[0]!).toBeGreaterThan(500);
    expect(frames[0]).toBeLessThan(burst.at);
  }
  for (const own of draws) expect(own[0]).toBeLessThan(calls[0]!.frames[0]!);
});

test('the probing relay is served as any relay is', async () => {
  const options = { cell, random: seededRandom('probe'), signal: undefined };
  const probing = { pairs: { repeated: 2, heldBack: 2, planted: 2 }, repeats: 1, copies: 20 };
  for (const { features, labels } of Object.values(await probeGateway(options, probing, () => {}))) {
    expect(labels).toEqual(['first', 'second']);
    expect(mean(features.map((row) => Math.abs(row['refusal, least']!)))).toBeGreaterThan(0);
    expect(features.map((row) => row['not served, mean'])).toEqual([0, 0]);
  }
});
