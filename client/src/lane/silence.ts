import type { TacetError } from '@tacet/shared/errors';

/** Fewer or briefer losses are the network's usual ones. */
const ENOUGH = { faults: 3, ms: 2000 };
/** Where no cells go, as on a lane that sleeps, an older fault says nothing of the present. */
const FORGOTTEN_MS = 30_000;

/** Tells from the exchanges that happen anyway whether a gateway answers. It sends nothing to find out. */
export class Silence {
  #losses: { faults: number; readonly since: number; last: number; cause: string } | undefined;

  report(fault: TacetError | undefined, now: number): void {
    if (!fault || (this.#losses && now - this.#losses.last > FORGOTTEN_MS)) this.#losses = undefined;
    if (!fault) return;
    const { faults = 0, since = now } = this.#losses ?? {};
    this.#losses = { faults: faults + 1, since, last: now, cause: fault.message };
  }

  lasts(now: number): boolean {
    if (!this.#losses) return false;
    const { faults, since, last } = this.#losses;
    return faults >= ENOUGH.faults && last - since >= ENOUGH.ms && now - last <= FORGOTTEN_MS;
  }

  /** In words, or nothing while it answers. */
  describe(now: number): string | undefined {
    if (!this.#losses || !this.lasts(now)) return undefined;
    const { since, last, cause } = this.#losses;
    return `No answer for ${Math.round((last - since) / 1000)} s. ${cause}`;
  }
}
