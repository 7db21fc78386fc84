import { type Directory, type KeyPeriod, periodAt } from '../directory/directory.ts';
import { KeyHistory, keyTimes } from './history.ts';

/** Retirements are limited, since each one makes every client draw tokens again. */
export const RETIREMENTS_PER_PERIOD = 6;
/** The most that a directory's own `overlapMs` counts for. */
const MAX_SKEW_MS = 5 * 60_000;
/** Clocks are set back by this much in the ordinary course. */
const CLOCK_SLACK_MS = 1000;

/** Why a served directory allows no calls. */
export type DirectoryRefusal = 'goes back' | 'contradicts' | 'too many retirements' | 'no key for now';

/** What a client keeps across restarts, besides the directory. */
export interface Waits {
  /** No calls before this instant. */
  readonly settlesAt: number;
  /** For each recent retirement, when it stops counting. */
  readonly retirements: readonly number[];
}

export interface Served {
  readonly directory: Directory;
  /** When the request left. A lease runs from then, so a slow answer does not lengthen it. */
  readonly askedAt: number;
  /** The relay's word on how long these keys must still wait, if it gave one. */
  readonly waitMs: number | undefined;
}

/** Decides which keys a client holds, and when it may call under them. */
export class ClientRule {
  readonly #history = new KeyHistory();
  #lease = { from: 0, until: 0 };
  #settlesAt = 0;
  #retirements: readonly number[] = [];
  #seenAt = 0;

  constructor(now: number, remembered?: Waits & { readonly directory: Directory }) {
    this.#seenAt = now;
    if (!remembered) return;
    const { directory, settlesAt, retirements } = remembered;
    this.#history.accept(directory, now, false);
    this.#settlesAt = Math.min(settlesAt, now + keyTimes(directory).delayMs);
    this.#retirements = retirements.map((until) => Math.min(until, now + periodLength(directory)));
  }

  /** The newest directory that was accepted. Cover uses it at once, and calls when `mayCall` says so. */
  get directory(): Directory | undefined {
    return this.#history.last;
  }

  get waits(): Waits {
    return { settlesAt: this.#settlesAt, retirements: this.#retirements };
  }

  mayCall(now: number): boolean {
    const { from, until } = this.#lease;
    if (now < from - CLOCK_SLACK_MS || now >= until || now < this.#settlesAt) return false;
    return hasKeyFor(this.#history.last as Directory, now);
  }

  /** Takes in what a fetch brought. A refusal ends the lease, until a later fetch brings something better. */
  observe({ directory, askedAt, waitMs }: Served, now: number): DirectoryRefusal | 'replaced' | 'accepted' {
    const back = Math.max(0, this.#seenAt - now);
    this.#seenAt = now;
    this.#settlesAt -= back;
    this.#retirements = this.#retirements.map((until) => until - back).filter((until) => until > now);
    this.#lease = { from: 0, until: 0 };

    const known = this.#history.last;
    const standing = this.#history.judge(directory, now);
    if (standing === 'goes back' || standing === 'contradicts') return standing;
    if (!hasKeyFor(directory, now)) return 'no key for now';
    const replaces = known !== undefined && standing === 'replaces';
    if (replaces) {
      // Keys that were replaced before anyone could call under them cost nothing, and do not count.
      if (now >= this.#settlesAt) {
        if (this.#retirements.length >= RETIREMENTS_PER_PERIOD) return 'too many retirements';
        this.#retirements = [...this.#retirements, now + periodLength(known)];
      }
      const delayMs = Math.max(keyTimes(known).delayMs, keyTimes(directory).delayMs);
      this.#settlesAt = Math.max(this.#settlesAt, now + delayMs);
    }
    // The relay knows when the old keys were last handed out, and its word lets all clients resume together.
    if (waitMs !== undefined) this.#settlesAt = waitMs > 0 ? now + waitMs : 0;
    if (standing !== 'behind') this.#history.accept(directory, now, replaces);
    // An older copy of the directory says nothing about the time after its last period.
    const reach = standing === 'behind' ? (directory.periods.at(-1) as KeyPeriod).end : Number.POSITIVE_INFINITY;
    this.#lease = { from: askedAt, until: Math.min(reach, askedAt + keyTimes(directory).leaseMs) };
    return replaces ? 'replaced' : 'accepted';
  }
}

/** The clock's choice. Outside the directory it is the nearest period, so that cover goes on. */
export function periodFor({ periods }: Directory, now: number): KeyPeriod {
  return (periodAt(periods, now) ?? periods.findLast(({ start }) => start <= now) ?? periods[0]) as KeyPeriod;
}

function hasKeyFor(directory: Directory, now: number): boolean {
  const { start, end } = periodFor(directory, now);
  const slack = Math.min(directory.overlapMs, MAX_SKEW_MS);
  return start - slack <= now && now < end + slack;
}

const periodLength = ({ periods }: Directory): number => Math.max(...periods.map(({ start, end }) => end - start));
