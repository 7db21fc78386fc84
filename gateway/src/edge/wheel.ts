import { block, TIMER_SLACK_MS } from '@tacet/runtime/threads';

/** Held replies leave on multiples of this, so one timer and one write serve many. */
const STEP_MS = 4;

export interface Held {
  /** Makes the bytes. It runs before the instant, so its cost does not show. */
  prepare(): void;
  release(lateMs: number): void;
}

/** One timer for all held replies. Times are `performance.now()`. */
export class Wheel {
  readonly #steps = new Map<number, Held[]>();
  #next = Number.POSITIVE_INFINITY;
  #timer: NodeJS.Timeout | undefined;
  #size = 0;

  get size(): number {
    return this.#size;
  }

  /** The instant nearest to `at` at which replies leave. */
  static instant(at: number): number {
    return Math.round(at / STEP_MS) * STEP_MS;
  }

  hold(instant: number, held: Held): void {
    const step = this.#steps.get(instant);
    if (step) step.push(held);
    else this.#steps.set(instant, [held]);
    this.#size++;
    if (instant < this.#next) this.#arm(instant);
  }

  /** Releases what is due. A busy edge calls this between cells, since timers wait for the end of a turn. */
  turn(now: number): void {
    if (this.#next <= now) this.#release(now);
  }

  #arm(instant: number): void {
    clearTimeout(this.#timer);
    this.#next = instant;
    if (this.#size === 0) return;
    this.#timer = setTimeout(
      () => this.#release(Math.max(instant, performance.now())),
      instant - performance.now() - TIMER_SLACK_MS,
    );
  }

  #release(until: number): void {
    let instant = this.#next;
    for (; this.#size > 0 && (instant <= until || !this.#steps.has(instant)); instant += STEP_MS) {
      const step = this.#steps.get(instant);
      if (!step) continue;
      this.#steps.delete(instant);
      this.#size -= step.length;
      for (const held of step) held.prepare();
      block(instant - performance.now());
      const lateMs = performance.now() - instant;
      for (const held of step) held.release(lateMs);
    }
    this.#arm(this.#size > 0 ? instant : Number.POSITIVE_INFINITY);
  }
}
