import { expect, it } from 'vitest';
import { backoffMs, RateLimiter } from '../src/limits.ts';

it('a backoff doubles up to its limit, however many failures there were', () => {
  expect([0, 1, 2, 7, 5000].map((failures) => backoffMs(failures))).toEqual([250, 500, 1000, 30_000, 30_000]);
  expect([0, 3].map((failures) => backoffMs(failures, { firstMs: 10, maxMs: 50 }))).toEqual([10, 50]);
});

it('a rate limiter admits each key its number in a second, and again in the next', () => {
  let now = 5500;
  const limiter = new RateLimiter(() => now);
  const three = (key: string) => [1, 2, 3].map(() => limiter.admit(2, key));
  expect(three('a')).toEqual([true, true, false]);
  now += 999;
  expect([limiter.admit(2, 'a'), limiter.admit(2, 'b')]).toEqual([false, true]);
  now += 1;
  expect(three('a')).toEqual([true, true, false]);
});
