import { setTimeout as sleep } from 'node:timers/promises';
import type { KeyPeriod } from '@tacet/shared/directory';
import { messageOf } from '@tacet/shared/errors';
import { secureRandom } from '@tacet/shared/pacing';
import type { Link } from '../link/link.ts';
import type { Drawer } from './drawer.ts';
import { spendingPeriod } from './period.ts';
import type { Shelves } from './shelves.ts';
import { Demand, Floor, nextRound } from './stock.ts';

interface TopUp {
  readonly floor: number;
  /** Whether it stocks the next key period too. */
  readonly ahead: boolean;
}

interface RestockerOptions {
  readonly link: Link;
  readonly shelves: Shelves;
  readonly drawer: Drawer;
  readonly closed: AbortSignal;
  readonly onWarning: ((message: string) => void) | undefined;
}

/** Draws ahead of need, in the background and by the clock. */
export class Restocker {
  readonly #options: RestockerOptions;
  readonly #demand = new Map<string, Demand>();
  #working = false;
  #next: TopUp | undefined;
  #lastFault = '';

  constructor(options: RestockerOptions) {
    this.#options = options;
    // At a first start or after a retirement no token exists yet, whatever the use; so the draw need not wait.
    const stockIfEmpty = (): void => void this.topUp({ floor: Floor.empty, ahead: false });
    options.closed.addEventListener('abort', options.link.onDirectory(stockIfEmpty), { once: true });
    stockIfEmpty();
    void this.#keepStocked();
  }

  demandFor(scope: string): Demand {
    const demand = this.#demand.get(scope) ?? new Demand();
    this.#demand.set(scope, demand);
    return demand;
  }

  /** One at a time. Those asked for meanwhile become a single further one. */
  async topUp({ floor, ahead }: TopUp): Promise<void> {
    const { link, closed, onWarning } = this.#options;
    this.#next = { floor: Math.max(floor, this.#next?.floor ?? 0), ahead: ahead || !!this.#next?.ahead };
    if (this.#working) return;
    this.#working = true;
    while (this.#next && !closed.aborted && link.directory.tokens !== 'off') {
      const next = this.#next;
      this.#next = undefined;
      try {
        await this.#run(next);
        this.#lastFault = '';
      } catch (error) {
        const fault = messageOf(error);
        if (!closed.aborted && fault !== this.#lastFault) onWarning?.(`Could not draw tokens ahead: ${fault}`);
        this.#lastFault = fault;
      }
    }
    this.#working = false;
  }

  async #keepStocked(): Promise<void> {
    const { link, closed } = this.#options;
    while (!closed.aborted) {
      const period = spendingPeriod(link.directory);
      const { waitMs, floor } = nextRound(period ? period.end - period.start : Number.POSITIVE_INFINITY, secureRandom);
      await sleep(waitMs, undefined, { signal: closed, ref: false }).catch(() => {});
      for (const demand of this.#demand.values()) demand.endRound();
      void this.topUp({ floor, ahead: true });
    }
  }

  async #run({ floor, ahead }: TopUp): Promise<void> {
    const { link, shelves, drawer } = this.#options;
    await shelves.prune(link.directory, Date.now());
    const order = (scope: string, held: number): number => this.demandFor(scope).order(held, floor);
    const current = spendingPeriod(link.directory);
    const periods = link.directory.periods.filter((period) => period === current || (ahead && period.end > Date.now()));
    // Even asking for the keys names the account, so a wallet that lacks nothing stays silent.
    const lacking = await Promise.all(periods.map((period) => this.#lacks(period, order)));
    if (lacking.includes(true)) await drawer.topUp(order, { ahead });
  }

  async #lacks(period: KeyPeriod, order: (scope: string, held: number) => number): Promise<boolean> {
    const shelves = (await this.#options.shelves.of(period)).filter(({ label }) => !label.outside);
    const orders = await Promise.all(shelves.map(async (shelf) => order(shelf.label.scope, await shelf.count())));
    return orders.length === 0 || orders.some((wanted) => wanted > 0);
  }
}
