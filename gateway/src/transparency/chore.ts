import { backoffMs } from '@tacet/runtime/limits';

/** Background work that never overlaps itself. It runs when asked, and after a failure again until it works. */
export class Chore {
  readonly #work: (signal: AbortSignal) => Promise<unknown>;
  readonly #report: (error: unknown) => void;
  readonly #stop = new AbortController();
  #running: Promise<void> = Promise.resolve();
  #queued = false;
  #failures = 0;
  #timer: NodeJS.Timeout | undefined;

  /** `report` hears only the first failure of a run of them. */
  constructor(work: (signal: AbortSignal) => Promise<unknown>, report: (error: unknown) => void) {
    this.#work = work;
    this.#report = report;
  }

  /** Resolves after an attempt that began no earlier than now, whether or not it worked. */
  run(): Promise<void> {
    if (!this.#queued) this.#running = this.#running.then(() => this.#attempt());
    this.#queued = true;
    return this.#running;
  }

  runIn(delayMs: number): void {
    clearTimeout(this.#timer);
    if (!this.#stop.signal.aborted) this.#timer = setTimeout(() => this.run(), Math.max(0, delayMs)).unref();
  }

  close(): Promise<void> {
    this.#stop.abort();
    clearTimeout(this.#timer);
    return this.#running;
  }

  async #attempt(): Promise<void> {
    const { signal } = this.#stop;
    this.#queued = false;
    if (signal.aborted) return;
    try {
      await this.#work(signal);
      this.#failures = 0;
    } catch (error) {
      if (this.#failures === 0 && !signal.aborted) this.#report(error);
      this.runIn(backoffMs(this.#failures++));
    }
  }
}
