/** How much a wallet draws, and when it draws and makes change. No I/O: time and randomness come in as arguments. */
import { backoffMs } from '@tacet/runtime/limits';
import { type Random, REDRAW_TICKS } from '@tacet/shared/pacing';
import { CHANGE_COUNT, type PeriodName, VOUCHER_VALUES, type VoucherOffer } from '@tacet/shared/tokens';

const HOUR_MS = 3_600_000;
/** The usual span for something to happen at a random time in. */
const WINDOW_TICKS = 64;

/** Every draw begins with these, so calls can start at once and the common values have many holders. */
const SMALL_CHANGE = [1, 1, 1, 1, 1, 1, 1, 1, 16, 256, 4096];
/** What a process that makes one call draws for a new wallet, which may never be used again. */
export const FIRST_DRAW = 8 + 16 + 256;
/** About 256 vouchers. */
const MAX_SHARE = 2 ** 24;

/**
 * The calls that one wallet draws for a voucher period. It follows the quota and what has been drawn from it, never use.
 * Unless `percent` sets it, it leaves room for the account's other wallets, and is most of a small quota.
 */
export function shareOf({ allowance, remaining }: VoucherOffer, percent: number | undefined): number {
  const usual = Math.max(Math.min(remaining / 32, 2 ** 18), Math.min(remaining / 2, 4096), 32);
  return Math.min(remaining, MAX_SHARE, Math.ceil(percent === undefined ? usual : (allowance * percent) / 100));
}

/** The values that make up `most` calls, or up to a sixteenth fewer if that saves vouchers and still gives `least`. */
export function vouchersFor(most: number, least: number): number[] {
  const values: number[] = [];
  let left = most;
  for (const value of SMALL_CHANGE) {
    if (value > left) break;
    values.push(value);
    left -= value;
  }
  const spare = Math.max(0, Math.min(most / 16, most - least));
  for (const value of VOUCHER_VALUES.toReversed()) {
    for (; left >= value && left > spare; left -= value) values.push(value);
  }
  return values;
}

export interface PlannedDraw {
  readonly period: PeriodName;
  at: number;
  failures: number;
  /** Whether it replaces retired vouchers, so that no call can be made before it. */
  readonly replaces: boolean;
}

/** When the account is shown: once for each voucher period. It is told nothing of calls or of what the wallet holds. */
export class DrawSchedule {
  /** After a retirement calls wait until then, when all clients have drawn, or each would follow its own draw. */
  callsWaitUntil = 0;
  readonly #random: Random;
  #draws: PlannedDraw[] = [];
  /**
   * The draw for the first period that is not yet published, and when to look for that period. A client whose lane
   * sleeps would otherwise hear of it only when it calls, and its draw would follow that call.
   */
  #ahead: { readonly start: number; readonly at: number; readonly windowMs: number; lookAt: number } | undefined;

  constructor(random: Random) {
    this.#random = random;
  }

  get nextAt(): number {
    return Math.min(this.#ahead?.lookAt ?? Number.POSITIVE_INFINITY, ...this.#draws.map(({ at }) => at));
  }

  /** Takes in the published voucher periods. One that has begun is drawn for soon, in case an earlier run did not. */
  learn(periods: readonly PeriodName[], now: number, tickMs: number): void {
    const known = this.#draws;
    this.#draws = periods
      .filter(({ end }) => now < end)
      .map((period) => {
        const { start, generation } = period;
        const planned = known.find((draw) => draw.period.start === start && draw.period.generation === generation);
        if (planned) return planned;
        const replaces = start <= now && known.some((draw) => draw.period.generation < generation);
        if (start === this.#ahead?.start && now < start) return { period, at: this.#ahead.at, failures: 0, replaces };
        if (replaces) this.callsWaitUntil = now + REDRAW_TICKS * tickMs;
        const lateMs = Math.min(WINDOW_TICKS * tickMs * 16, (period.end - now) / 8);
        const windowMs = replaces
          ? WINDOW_TICKS * tickMs
          : start <= now
            ? lateMs
            : Math.min(HOUR_MS, (start - now) / 2);
        return { period, at: now + this.#random() * windowMs, failures: 0, replaces };
      });
    const last = periods.at(-1);
    if (!last || last.end === this.#ahead?.start) return;
    const windowMs = Math.min(HOUR_MS, (last.end - last.start) / 2);
    const at = Math.max(now, last.start) + this.#random() * windowMs;
    this.#ahead = { start: last.end, at, windowMs, lookAt: at };
  }

  /** Whether it is time to fetch the directory, for a period that should be in it by now. */
  looks(now: number): boolean {
    const ahead = this.#ahead;
    if (!ahead || now < ahead.lookAt) return false;
    ahead.lookAt = now + ahead.windowMs / 4;
    return true;
  }

  /** The draws whose time has come. None comes again unless it has `failed`. */
  due(now: number): PlannedDraw[] {
    const due = this.#draws.filter(({ at }) => at <= now);
    for (const draw of due) draw.at = Number.POSITIVE_INFINITY;
    return due.filter(({ period }) => now < period.end);
  }

  failed(draw: PlannedDraw, now: number, tickMs: number): void {
    draw.at =
      now + (0.5 + this.#random()) * backoffMs(draw.failures++, { firstMs: WINDOW_TICKS * tickMs, maxMs: HOUR_MS });
  }
}

/** What one stock holds. */
interface Holding {
  /** How many of each value, in the order of `VOUCHER_VALUES`. */
  readonly counts: readonly number[];
  /** How many tokens it keeps at hand. */
  readonly reserve: number;
  /** When its period starts, or once that is past, when it ends. */
  readonly deadline: number;
}

export const TOKEN_RESERVE = 24;
export const MAX_TOKEN_RESERVE = 1024;
const VOUCHER_RESERVE = 2;

/**
 * When change is made, to keep a reserve of each value. A voucher hides only among the holders of its value, and the
 * higher values have fewer. So each is changed at a random time in a window sixteen times that of the value below.
 */
export class ChangeSchedule<Stock> {
  readonly #random: Random;
  /** For each stock and value, when it is changed and the window that this time was picked from. */
  readonly #planned = new Map<Stock, ({ at: number; windowMs: number } | undefined)[]>();
  #pausedUntil = 0;

  constructor(random: Random) {
    this.#random = random;
  }

  get nextAt(): number {
    const times = [...this.#planned.values()].flat().flatMap((change) => change?.at ?? []);
    return Math.max(this.#pausedUntil, Math.min(...times));
  }

  update(stock: Stock, { counts, reserve, deadline }: Holding, now: number, tickMs: number): void {
    const before = this.#planned.get(stock) ?? [];
    const planned = counts.map((count, index) => {
      const [lower, wanted] = [counts[index - 1], index === 1 ? reserve : VOUCHER_RESERVE];
      if (count === 0 || lower === undefined || lower >= wanted) return undefined;
      const steps = index - (lower < wanted / 4 ? 2 : 1);
      const windowMs = Math.min(WINDOW_TICKS * tickMs * CHANGE_COUNT ** steps, Math.max(tickMs, (deadline - now) / 8));
      const earlier = before[index];
      // A new time is picked only when the reserve has fallen low, or each call would bring the change closer.
      if (earlier && earlier.windowMs < 4 * windowMs) return earlier;
      return { at: Math.min(earlier?.at ?? Number.POSITIVE_INFINITY, now + this.#random() * windowMs), windowMs };
    });
    if (planned.some(Boolean)) this.#planned.set(stock, planned);
    else this.#planned.delete(stock);
  }

  /** The changes whose time has come. They are forgotten, until an `update` finds them still wanted. */
  due(now: number): { stock: Stock; value: number }[] {
    const due: { stock: Stock; value: number }[] = [];
    for (const [stock, planned] of now < this.#pausedUntil ? [] : this.#planned) {
      for (const [index, value] of VOUCHER_VALUES.entries()) {
        if ((planned[index]?.at ?? Number.POSITIVE_INFINITY) > now) continue;
        planned[index] = undefined;
        due.push({ stock, value });
      }
      if (!planned.some(Boolean)) this.#planned.delete(stock);
    }
    return due;
  }

  /** Puts off all changes until a token is next spent. Those that are due stay so. */
  hold(): void {
    this.#pausedUntil = Number.POSITIVE_INFINITY;
  }

  spent(now: number, tickMs: number): void {
    if (this.#pausedUntil === Number.POSITIVE_INFINITY)
      this.#pausedUntil = now + this.#random() * WINDOW_TICKS * tickMs;
  }

  failed(now: number, tickMs: number): void {
    this.#pausedUntil = now + (0.5 + this.#random()) * WINDOW_TICKS * tickMs;
  }
}
