import { setTimeout as sleep } from 'node:timers/promises';
import { type Random, secureRandom } from '@tacet/shared/pacing';
import { CHANGE_COUNT } from '@tacet/shared/tokens';
import type { Link } from '../link/index.ts';
import type { Issuance } from './issuance.ts';
import { ChangeSchedule, DrawSchedule, MAX_TOKEN_RESERVE, type PlannedDraw, TOKEN_RESERVE } from './plan.ts';
import type { Stock } from './stock.ts';
import { voucherSets, type WalletStore, walletFault } from './store.ts';

/** Time enough for a change or two on a lane that is otherwise idle. */
const CHANGE_TICKS = 32;

/** All that decides when a wallet acts. Draws have randomness of their own, so that no change can shift one. */
export interface Timing {
  now(): number;
  /** Runs `work` at that time, unless the returned function is called first. */
  at(time: number, work: () => Promise<void>): () => void;
  readonly drawRandom: Random;
  readonly changeRandom: Random;
}

export const realTiming: Timing = {
  now: () => Date.now(),
  at(time, work): () => void {
    // A timer stands still while the machine sleeps. Waking early does no harm.
    const timer = setTimeout(work, Math.max(0, Math.min(60_000, time - Date.now()))).unref();
    return () => clearTimeout(timer);
  },
  drawRandom: secureRandom,
  changeRandom: secureRandom,
};

interface UpkeepOptions {
  readonly link: Link;
  readonly store: WalletStore;
  readonly issuance: Issuance;
  readonly timing: Timing;
  /** Without an account it only makes change. */
  readonly hasAccount: boolean;
  onFault(error: unknown): void;
}

/** What a running wallet does by the clock: it carries out the two schedules. */
export class Upkeep {
  readonly #draws: DrawSchedule;
  readonly #changes: ChangeSchedule<Stock>;
  readonly #options: UpkeepOptions;
  readonly #working = new Set<Promise<void>>();
  /** Tokens to keep at hand, where calls have outrun the usual reserve. */
  readonly #reserves = new WeakMap<Stock, number>();
  readonly #stopWatching: () => void;
  #cancelTimer = (): void => {};
  #stopped = false;
  /** The latest draw after a retirement. */
  #replacing: Promise<unknown> | undefined;

  constructor(options: UpkeepOptions) {
    this.#options = options;
    this.#draws = new DrawSchedule(options.timing.drawRandom);
    this.#changes = new ChangeSchedule(options.timing.changeRandom);
    this.#stopWatching = options.link.onDirectory(() => this.followDirectory());
  }

  followDirectory(): Promise<void> {
    const { link, store, timing, hasAccount } = this.#options;
    const { directory } = link;
    if (directory.tokens === 'off') return Promise.resolve();
    if (hasAccount) this.#draws.learn(directory.voucherPeriods ?? [], timing.now(), this.#tickMs);
    return this.run(() => store.prune(directory, timing.now()));
  }

  /** Resolves when a call may go: after a retirement, once the window is over and this wallet's own draw is too. */
  async afterRetirement(): Promise<void> {
    const leftMs = (): number => this.#draws.callsWaitUntil - this.#options.timing.now();
    while (leftMs() > 0 && !this.#stopped) await sleep(Math.min(leftMs(), 1000));
    await this.#replacing;
  }

  /** Takes note of a spend. `waited` says that the call had to wait for change. */
  spent(stock: Stock, waited: boolean): void {
    // Under `cover` the lane bounds the rate of calls, and more change would only take their cells.
    if (waited && this.#options.link.profile !== 'cover') {
      this.#reserves.set(stock, Math.min(MAX_TOKEN_RESERVE, this.#reserveOf(stock) + 1));
    }
    this.#changes.spent(this.#options.timing.now(), this.#tickMs);
    this.#plan([stock]);
  }

  /** Does some work in the background, reports its fault, and then plans the next changes. */
  run(work: () => Promise<void>): Promise<void> {
    const { link, store, onFault } = this.#options;
    const done = work()
      .catch(walletFault)
      .catch((error) => (this.#stopped ? undefined : onFault(error)))
      .then(() => store.of(voucherSets(link.directory)))
      .then(
        (held) => this.#plan(held),
        () => this.#plan([]),
      )
      .finally(() => this.#working.delete(done));
    this.#working.add(done);
    return done;
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#stopWatching();
    this.#cancelTimer();
    await Promise.all(this.#working);
  }

  /** Tells the schedule what these stocks hold, and sets the timer for whatever comes next. */
  #plan(held: readonly Stock[]): void {
    const { timing } = this.#options;
    const now = timing.now();
    for (const stock of held.filter(({ label }) => now < label.end)) {
      const { start, end } = stock.label;
      const holding = { counts: stock.counts, reserve: this.#reserveOf(stock), deadline: now < start ? start : end };
      this.#changes.update(stock, holding, now, this.#tickMs);
    }
    this.#cancelTimer();
    if (!this.#stopped)
      this.#cancelTimer = timing.at(Math.min(this.#draws.nextAt, this.#changes.nextAt), () => this.#onTime());
  }

  async #onTime(): Promise<void> {
    const now = this.#options.timing.now();
    if (this.#draws.looks(now)) void this.#options.link.wake();
    const draws = this.#draws.due(now).map((draw) => this.run(() => this.#draw(draw)));
    if (this.#changes.nextAt <= now && !(await this.#staysAwake(now))) this.#changes.hold();
    const due = this.#stopped ? [] : this.#changes.due(now);
    const changes = due.map(({ stock, value }) => this.run(() => this.#change(stock, value)));
    this.#plan([]);
    await Promise.all([...draws, ...changes]);
  }

  /** Whether a change fits in an epoch that runs anyway. A waking or an epoch for its sake would show that tokens were spent. */
  async #staysAwake(now: number): Promise<boolean> {
    const { link } = this.#options;
    if (link.profile === 'cover') return true;
    const { epochEndsAt = 0 } = await link.status();
    return epochEndsAt - now > CHANGE_TICKS * this.#tickMs;
  }

  async #draw(draw: PlannedDraw): Promise<void> {
    const { link, issuance, timing } = this.#options;
    const sets = voucherSets(link.directory).filter(({ start }) => start === draw.period.start);
    const drawing = issuance.drawShares(sets, false);
    if (draw.replaces) this.#replacing = drawing.catch(() => {});
    await drawing.catch((error) => {
      this.#draws.failed(draw, timing.now(), this.#tickMs);
      throw error;
    });
  }

  async #change(stock: Stock, value: number): Promise<void> {
    const { link, store, issuance, timing } = this.#options;
    if (stock.label.end <= timing.now() || !(await store.of(voucherSets(link.directory))).includes(stock)) return;
    // Higher values wait for their own time.
    const [tokens = 0, smallest = 0] = stock.counts;
    const wanted = Math.min(this.#reserveOf(stock), tokens + CHANGE_COUNT * smallest);
    await (value === CHANGE_COUNT ? issuance.haveTokens(stock, wanted) : issuance.change(stock, value)).catch(
      (error) => {
        this.#changes.failed(timing.now(), this.#tickMs);
        throw error;
      },
    );
  }

  get #tickMs(): number {
    return this.#options.link.directory.periods[0]?.cell.tickMs ?? 0;
  }

  #reserveOf(stock: Stock): number {
    return this.#reserves.get(stock) ?? TOKEN_RESERVE;
  }
}
