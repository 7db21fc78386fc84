/** Virtual time: actions run in order of their instants, and at once. */
export class Clock {
  #now: number;
  /** Latest first. A simulation holds one client, so the list stays short. */
  readonly #agenda: { at: number; action: () => void }[] = [];

  constructor(start: number) {
    this.#now = start;
  }

  get now(): number {
    return this.#now;
  }

  at(time: number, action: () => void): void {
    const at = Math.max(time, this.#now);
    this.#agenda.splice(this.#agenda.findLastIndex((entry) => entry.at > at) + 1, 0, { at, action });
  }

  after(delayMs: number, action: () => void): void {
    this.at(this.#now + delayMs, action);
  }

  /** Returns when nothing is left to do. */
  run(): void {
    for (let next = this.#agenda.pop(); next; next = this.#agenda.pop()) {
      this.#now = next.at;
      next.action();
    }
  }
}
