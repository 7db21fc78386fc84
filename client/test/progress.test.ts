import { expect, test } from 'vitest';
import { describeProgress, ProgressMeter } from '../src/link/progress.ts';

function start(call = {}) {
  const meter = new ProgressMeter();
  const reports = [];
  const end = meter.watch(1, { agent: 'a', couldUseRuns: true, onProgress: (each) => reports.push(each), ...call });
  const transfer = { handle: 1, direction: 'down', done: 0, total: 1e6, inRun: false, bytesPerSecond: 10_000 };
  const at = (second: number, ...open) =>
    meter.sample(
      open.map((each) => ({ ...transfer, ...each })),
      1000 * second,
    );
  return { meter, reports, end, at };
}

test("the expected time starts from a share of the lane's speed, and then follows the speed that is seen", () => {
  const { meter, reports, end, at } = start();
  at(0, {}, { handle: 2 });
  at(1, { done: 20_000 });
  expect(meter.transfers.map(describeProgress)).toEqual(['receiving from a: 20 kB of 1.0 MB, about 49s left']);
  end(true);
  expect(reports.map(({ secondsLeft, bytes }) => [secondsLeft, bytes])).toEqual([
    [200, 0],
    [49, 20_000],
    [0, 1e6],
  ]);
  expect([meter.idle, meter.transfers]).toEqual([true, []]);
});

test('a short transfer, and a stream that keeps up, are not reported', () => {
  const { reports, end, at } = start();
  for (let i = 0; i < 60; i++) at(i, { done: 3000 * i, total: 3000 * i + 2000 });
  end(true);
  expect(reports).toEqual([]);
});

test('an upload is reported as done before its answer is, and a broken call never is', () => {
  const { reports, end, at } = start();
  at(0, { direction: 'up' });
  at(1, {});
  end(false);
  expect(reports.map(({ direction, secondsLeft }) => `${direction} ${secondsLeft}`)).toEqual([
    'up 100',
    'up 0',
    'down 100',
  ]);
});

test.each([
  [{}, {}, 'bulk: runs'],
  [{ couldUseRuns: false }, {}, 'rate'],
  [{}, { total: 60_000 }, 'rate'],
  [{}, { inRun: true }, undefined],
])('only a setting that would help is named (%#)', (call, transfer, faster) => {
  const { reports, at } = start(call);
  at(0, transfer);
  at(1, { ...transfer, done: 5000 });
  expect(reports.at(-1).faster).toBe(faster);
});
