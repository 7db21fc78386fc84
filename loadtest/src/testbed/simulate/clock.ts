import type { Clock } from '@tacet/shared/pacing';

/** Virtual time: actions run in order of their instants, and at once. */
export class VirtualClock implements Clock {
  #now: number;
  /** Latest first. A simulation holds one client, so a sorted list will do. */
  readonly #agenda: { at: number; action: (() => void) | undefined }[] = [];

  constructor(start: number) {
    this.#now = start;
  }

  now(): number {
    return this.#now;
  }

  at(time: number, action: () => void): () => void {
    const entry = { at: Math.max(time, this.#now), action: action as (() => void) | undefined };
    this.#agenda.splice(this.#agenda.findLastIndex(({ at }) => at > entry.at) + 1, 0, entry);
    return () => {
      entry.action = undefined;
    };
  }

  after(delayMs: number, action: () => void): void {
    this.at(this.#now + delayMs, action);
  }

  /** Returns when nothing is left to do. */
  run(): void {
    for (let next = this.#agenda.pop(); next; next = this.#agenda.pop()) {
      this.#now = next.at;
      next.action?.();
    }
  }
}
