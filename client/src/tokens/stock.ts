/** How much a wallet holds and when it tops up. No I/O: time and randomness come in as arguments. */

const MIN_STOCK = 64;
export const MAX_STOCK = 8192;
/** The stock lasts this many rounds at the busiest recent rate. */
const ROUNDS_AHEAD = 4;
/** What is left of a peak in demand after each round. */
const DECAY = 0.9;
const MEAN_ROUND_MS = 30_000;
const ROUNDS_PER_PERIOD = 8;

/**
 * The wait until the next top-up, given a uniform number in [0, 1). A draw names the account, so its time must not
 * depend on use: one that followed a spend would name the spender.
 */
export function nextRoundIn(periodMs: number, random: number): number {
  return Math.min(MEAN_ROUND_MS, periodMs / ROUNDS_PER_PERIOD) * (0.5 + random);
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
    return Math.min(MAX_STOCK, Math.max(MIN_STOCK, Math.ceil(ROUNDS_AHEAD * Math.max(this.#peak, this.#spent))));
  }
}
