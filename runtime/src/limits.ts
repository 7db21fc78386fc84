/** The one backoff, rate limiter and byte budget. None does I/O or sets a timer. */

/** How long to wait before trying again: `firstMs` after no earlier failure, then twice as long each time. */
export function backoffMs(earlierFailures: number, { firstMs = 250, maxMs = 30_000 } = {}): number {
  return Math.min(maxMs, firstMs * 2 ** earlierFailures);
}

/** Admits so many events in a second, for each key. A second starts with the first event after the last one ended. */
export class RateLimiter {
  readonly #now: () => number;
  readonly #counts = new Map<string, number>();
  #startedAt = 0;

  constructor(now: () => number = () => performance.now()) {
    this.#now = now;
  }

  /** An event that has a `cost` counts as that many. */
  admit(perSecond: number, key = '', cost = 1): boolean {
    this.sweep();
    if (this.#counts.size === 0) this.#startedAt = this.#now();
    const count = this.#counts.get(key) ?? 0;
    if (count + cost > Math.ceil(perSecond)) return false;
    this.#counts.set(key, count + cost);
    return true;
  }

  /** Forgets a second that is over. Call it on a timer if the keys, such as addresses, must not outlast the traffic. */
  sweep(): void {
    if (Math.abs(this.#now() - this.#startedAt) >= 1000) this.#counts.clear();
  }
}

/** Work up to this size may fill the whole budget, and never waits. */
export const SMALL_BYTES = 16 * 1024;
/** The part of the budget that work loses the use of each time its size doubles. */
const STEP = 1 / 32;

/** How full a budget of `total` bytes may be with work of this size in it. The rest is kept for smaller work. */
function ceilingFor(size: number, total: number): number {
  return total * (1 - STEP * Math.log2(Math.max(1, size / SMALL_BYTES)));
}

/** One holder's part of a budget, for work that is refused at once and never waits. */
export interface Share {
  /** False, with nothing taken, if the share or the whole budget would overflow. */
  take(bytes: number): boolean;
  release(bytes: number): void;
}

interface Growth {
  readonly bytes: number;
  /** The length that it will reach, as far as that is known. */
  readonly expected: number;
  done(granted: boolean): void;
}

/**
 * Shares memory among holders without knowing whose they are: the larger a holder is, the emptier the budget must be
 * for it to grow. So the large wait and the small go on.
 *
 * A message is of use only when whole, and several half-read ones could wait on each other for ever. So one holder at
 * a time grows outside the budget, and the memory in use is at most the budget and the largest message.
 */
export class Budget<Holder = object> {
  readonly #total: number;
  readonly #held = new Map<Holder, number>();
  readonly #waiting = new Map<Holder, Growth>();
  #used = 0;
  #outside: Holder | undefined;

  constructor(total: number) {
    this.#total = total;
  }

  get used(): number {
    return this.#used;
  }

  /** Whether not even small work fits. */
  get full(): boolean {
    return this.#inside >= this.#total;
  }

  /** Whether any holder waits for room. */
  get contended(): boolean {
    return this.#waiting.size > 0;
  }

  heldBy(holder: Holder): number {
    return this.#held.get(holder) ?? 0;
  }

  waits(holder: Holder): boolean {
    return this.#waiting.has(holder);
  }

  /** Whether there is room for a holder to have `bytes`, on its way to `expected`. */
  fits(holder: Holder, bytes: number, expected = bytes): boolean {
    const size = Math.max(bytes, expected);
    const others = this.#inside - (holder === this.#outside ? 0 : this.heldBy(holder));
    return size <= SMALL_BYTES || others + bytes <= ceilingFor(size, this.#total);
  }

  /** Notes what a holder has in memory, whether or not it fits. */
  hold(holder: Holder, bytes: number): void {
    const change = bytes - this.heldBy(holder);
    this.#used += change;
    if (bytes > 0) this.#held.set(holder, bytes);
    else this.#held.delete(holder);
    if (change >= 0) return;
    if (this.#outside !== undefined && this.fits(this.#outside, this.heldBy(this.#outside))) this.#outside = undefined;
    for (const [waiter, growth] of this.#waiting) {
      if (!this.tryGrow(waiter, growth.bytes, growth.expected)) continue;
      this.#waiting.delete(waiter);
      growth.done(true);
    }
  }

  /** Lets a holder have `bytes` if it may now. */
  tryGrow(holder: Holder, bytes: number, expected = bytes): boolean {
    if (bytes <= this.heldBy(holder)) return true;
    if (!this.fits(holder, bytes, expected)) {
      this.#outside ??= holder;
      if (this.#outside !== holder) return false;
    }
    this.hold(holder, bytes);
    return true;
  }

  /** Calls `done` at the moment at which the holder has `bytes`, or stops waiting. It waits for one thing at a time. */
  grow(holder: Holder, growth: Growth): void {
    if (this.tryGrow(holder, growth.bytes, growth.expected)) growth.done(true);
    else this.#waiting.set(holder, growth);
  }

  /** Ends a holder's wait, if it has one. */
  stopWaiting(holder: Holder): void {
    this.#waiting.get(holder)?.done(false);
    this.#waiting.delete(holder);
  }

  /** Lets a holder take up to `most` bytes, first come first served, and never outside the budget. */
  share(holder: Holder, most: number): Share {
    return {
      take: (bytes) => {
        const wanted = this.heldBy(holder) + bytes;
        if (wanted > most || this.#used + bytes > this.#total) return false;
        this.hold(holder, wanted);
        return true;
      },
      release: (bytes) => this.hold(holder, this.heldBy(holder) - bytes),
    };
  }

  get #inside(): number {
    return this.#used - (this.#outside === undefined ? 0 : this.heldBy(this.#outside));
  }
}
