type Listener = (message: Uint8Array) => void;

/** This process's listeners, by channel. */
export class Listeners {
  readonly #channels = new Map<string, Set<{ listener: Listener }>>();

  has(channel: string): boolean {
    return this.#channels.has(channel);
  }

  /** Returns the function that removes the listener again. */
  add(channel: string, listener: Listener): () => void {
    const all = this.#channels.get(channel) ?? new Set();
    const entry = { listener };
    this.#channels.set(channel, all.add(entry));
    return () => {
      if (all.delete(entry) && all.size === 0) this.#channels.delete(channel);
    };
  }

  deliver(channel: string, message: Uint8Array): boolean {
    const all = this.#channels.get(channel);
    for (const { listener } of all ?? []) queueMicrotask(() => listener(message));
    return all !== undefined;
  }
}
