import { TacetError } from '@tacet/shared/errors';

const MAX_ENTRIES = 1_000_000;
const SWEEP_MS = 60_000;

/** Remembers what was spent, for a verifier in one process. Once full it refuses rather than forgets. */
export function spendInMemory(now: () => number): (name: string, expiry: number) => Promise<boolean> {
  const spent = new Map<string, number>();
  let sweptAt = now();
  return async (name, expiry) => {
    if (now() - sweptAt >= SWEEP_MS) {
      sweptAt = now();
      for (const [other, until] of spent) if (until <= sweptAt) spent.delete(other);
    }
    if (spent.has(name)) return false;
    if (spent.size >= MAX_ENTRIES) throw new TacetError('OVERLOADED', 'The replay guard is full. Try again later.');
    spent.set(name, expiry);
    return true;
  };
}
