import { TacetError } from '@tacet/shared/errors';
import type { Admission } from '../../service.ts';

/** For calls that cost no token. Each leaves a marker in the store, so only their rate bounds what they can fill. */
export function atMostPerSecond(limit: number, now: () => number = Date.now): Admission {
  let [second, count] = [0, 0];
  return async () => {
    const current = Math.floor(now() / 1000);
    count = current === second ? count + 1 : 1;
    second = current;
    if (count > limit) throw new TacetError('OVERLOADED', 'The gateway is asked this too often.');
  };
}
