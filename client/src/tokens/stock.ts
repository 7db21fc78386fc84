/**
 * How much a wallet holds and when it tops up. No I/O: time and randomness come in as arguments.
 *
 * A draw names the account, so one that soon followed a lone call would name the caller. Light use is therefore
 * made good only in rare rounds, chosen at random. The rounds between draw only for a wallet that could run dry
 * before then, which takes a run of calls.
 */

const MIN_STOCK = 64;
export const MAX_STOCK = 8192;
/** The stock lasts this many rounds at the busiest recent rate. */
const ROUNDS_AHEAD = 4;
/** What is left of a peak in demand after each round. */
const DECAY = 0.9;
const MEAN_ROUND_MS = 30_000;
const ROUNDS_PER_PERIOD = 8;
const ROUTINE_ROUNDS_PER_PERIOD = 16;

/** A top-up draws for the shelves that hold fewer tokens than its floor. */
export const Floor = { empty: 1, urgent: 16, routine: 48 } as const;

/** The wait until the next top-up, and its floor. `random` gives uniform numbers in [0, 1). */
export function nextRound(periodMs: number, random: () => number): { waitMs: number; floor: number } {
  const meanMs = Math.min(MEAN_ROUND_MS, periodMs / ROUNDS_PER_PERIOD);
  const routine = random() < (ROUTINE_ROUNDS_PER_PERIOD * meanMs) / periodMs;
  return { waitMs: meanMs * (0.5 + random()), floor: routine ? Floor.routine : Floor.urgent };
}

/** The rate at which one scope's tokens go. */
export class Demand {
  #peak = 0;
  #spent = 0;

  spend(): void {
    this.#spent++;
  }

  endRound(): void {
    this.#peak = Math.max(this.#spent, this.#peak * DECAY);
    this.#spent = 0;
  }

  get target(): number {
    return Math.max(MIN_STOCK, this.#need);
  }

  /** How many tokens to draw for a shelf that holds this many. */
  order(held: number, floor: number): number {
    return held < Math.max(floor, this.#need) ? this.target - held : 0;
  }

  get #need(): number {
    return Math.min(MAX_STOCK, Math.ceil(ROUNDS_AHEAD * Math.max(this.#peak, this.#spent)));
  }
}
