import { expect, it } from 'vitest';
import { atMostPerSecond } from '../src/front/calls/operations.ts';

it('calls that cost no token are refused past their rate, and admitted again a second later', async () => {
  let now = 5000;
  const admit = atMostPerSecond(2, () => now) as () => Promise<void>;
  const outcomes = () => Promise.all([1, 2, 3].map(() => admit().catch((error) => error.code)));
  expect(await outcomes()).toEqual([undefined, undefined, 'OVERLOADED']);
  now += 1000;
  expect(await outcomes()).toEqual([undefined, undefined, 'OVERLOADED']);
});
