/** Counts by key. A key is forgotten when its count returns to zero. */
export class OpenCounts {
  readonly #counts = new Map<string, number>();

  /** Adds one unless the count has reached `limit`. */
  take(key: string, limit: number): boolean {
    const count = this.#counts.get(key) ?? 0;
    if (count >= limit) return false;
    this.#counts.set(key, count + 1);
    return true;
  }

  release(key: string): void {
    const count = this.#counts.get(key) ?? 0;
    if (count > 1) this.#counts.set(key, count - 1);
    else this.#counts.delete(key);
  }
}

/** Work that must end within a fixed time, without a timer each. When full, the oldest makes room. */
export class Deadlines {
  readonly #started = new Map<() => void, number>();
  readonly #capacity: number;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  add(expire: () => void): void {
    this.#started.set(expire, performance.now());
    if (this.#started.size <= this.#capacity) return;
    const [oldest] = this.#started.keys();
    if (oldest) this.#expire(oldest);
  }

  delete(expire: () => void): void {
    this.#started.delete(expire);
  }

  expireOlderThan(ageMs: number): void {
    const cutoff = performance.now() - ageMs;
    for (const [expire, started] of this.#started) {
      if (started > cutoff) return;
      this.#expire(expire);
    }
  }

  #expire(expire: () => void): void {
    this.#started.delete(expire);
    expire();
  }
}
