import fc from 'fast-check';
import { expect, it } from 'vitest';
import { START, seeded } from '../../shared/test/support/world.ts';
import { DrawSchedule } from '../src/tokens/plan.ts';

const DAY = 86_400_000;

/** When a client draws over five days, if it fetches the directory only to look for a period or to call. */
function drawTimes(seed: number, callsAt: number[]) {
  const schedule = new DrawSchedule(seeded(seed));
  const fetch = (now: number) => {
    const today = START + Math.floor((now - START) / DAY) * DAY;
    const periods = [today, today + DAY].map((start) => ({ start, end: start + DAY, generation: 0 }));
    schedule.learn(periods, now, 150);
  };
  const calls = callsAt.map((at) => START + at).sort((a, b) => a - b);
  const draws: number[] = [];
  fetch(START);
  for (let now = START; now < START + 5 * DAY; now = Math.min(schedule.nextAt, calls[0] ?? Infinity)) {
    if (schedule.looks(now)) fetch(now);
    if (now === calls[0]) fetch(calls.shift()!);
    for (const _ of schedule.due(now)) draws.push(now);
  }
  return draws;
}

it('a client that sleeps draws for every period, at times that no call moves', () => {
  const soonAfterPublishing = fc.tuple(fc.nat(4), fc.nat(4_000_000)).map(([day, ms]) => day * DAY + ms);
  fc.assert(
    fc.property(fc.nat(), fc.array(soonAfterPublishing), (seed, calls) => {
      expect(drawTimes(seed, [])).toHaveLength(6);
      expect(drawTimes(seed, calls)).toEqual(drawTimes(seed, []));
    }),
  );
});
