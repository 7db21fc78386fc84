import type { Range } from './frame.ts';

/** Which bytes of a request still have to be sent. */
export class Upload {
  readonly length: number;
  #next = 0;
  #received = 0;
  #lost: Range[] = [];

  constructor(length: number) {
    this.length = length;
  }

  /** Bytes that are neither confirmed nor on their way. */
  get unsent(): number {
    return this.#lost.reduce((sum, range) => sum + range.length, this.length - this.#next);
  }

  get complete(): boolean {
    return this.#received === this.length;
  }

  /** Where the next slice starts. */
  get nextOffset(): number {
    return this.#lost[0]?.offset ?? this.#next;
  }

  /** The next slice: lost bytes before new ones. */
  take(room: number): Range {
    const lost = this.#lost.shift();
    const { offset, length } = lost ?? { offset: this.#next, length: this.length - this.#next };
    const taken = Math.min(room, length);
    if (!lost) this.#next += taken;
    else if (taken < length) this.#lost.unshift({ offset: offset + taken, length: length - taken });
    return { offset, length: taken };
  }

  lose(range: Range): void {
    if (range.length === 0 || range.offset + range.length <= this.#received) return;
    this.#lost.splice(this.#lost.findLastIndex((other) => other.offset < range.offset) + 1, 0, range);
  }

  /** The gateway has everything before `received`. */
  confirm(received: number): void {
    if (received <= this.#received) return;
    this.#received = Math.min(received, this.length);
    this.#lost = this.#lost.filter((range) => range.offset + range.length > received);
  }

  /** Counts everything unconfirmed as unsent. */
  rewind(): void {
    this.#lost = [];
    this.#next = this.#received;
  }
}
