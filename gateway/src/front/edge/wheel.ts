import type { Clock } from '@tacet/shared/pacing';

/** Held replies leave on multiples of this, so one timer and one write serve many. */
const STEP_MS = 4;

/** Makes a reply's bytes just before its instant, so that their cost does not show. What it returns sends them. */
export type HeldReply = () => (lateMs: number) => void;

/** One timer for all held replies. */
export class Wheel {
  readonly #clock: Clock;
  readonly #steps = new Map<number, HeldReply[]>();
  #next = Number.POSITIVE_INFINITY;
  #disarm: (() => void) | undefined;
  #size = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get size(): number {
    return this.#size;
  }

  /** The instant nearest to `at` at which replies leave. */
  static instant(at: number): number {
    return Math.round(at / STEP_MS) * STEP_MS;
  }

  hold(instant: number, held: HeldReply): void {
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
    this.#disarm?.();
    this.#next = instant;
    if (this.#size > 0)
      this.#disarm = this.#clock.at(instant, () => this.#release(Math.max(instant, this.#clock.now())));
  }

  #release(until: number): void {
    let instant = this.#next;
    for (; this.#size > 0 && (instant <= until || !this.#steps.has(instant)); instant += STEP_MS) {
      const step = this.#steps.get(instant);
      if (!step) continue;
      this.#steps.delete(instant);
      this.#size -= step.length;
      const sends = step.map((held) => held());
      this.#clock.reach?.(instant);
      const lateMs = this.#clock.now() - instant;
      for (const send of sends) send(lateMs);
    }
    this.#arm(this.#size > 0 ? instant : Number.POSITIVE_INFINITY);
  }
}
