import type { Handler, Reply, ServedCall } from '../service.ts';

interface Closable {
  close(): Promise<unknown>;
}

/** A part that a reload replaces. Each call keeps the one that it began with, which is closed after its last call. */
export class InUse<Part extends Closable> {
  #current: Part;
  /** The open calls of the current part, and of each replaced one that still has any. */
  readonly #calls = new Map<Part, number>();

  constructor(first: Part) {
    this.#current = first;
    this.#calls.set(first, 0);
  }

  get current(): Part {
    return this.#current;
  }

  replace(next: Part): void {
    const old = this.#current;
    this.#current = next;
    this.#calls.set(next, 0);
    this.#count(old, 0);
  }

  handler(serve: (part: Part, call: ServedCall) => Promise<Reply>): Handler {
    return async (call) => {
      const part = this.#current;
      this.#count(part, 1);
      let ended = false;
      const end = (): void => {
        call.signal.removeEventListener('abort', end);
        if (!ended) this.#count(part, -1);
        ended = true;
      };
      const reply = await serve(part, call).catch((error: unknown) => {
        end();
        throw error;
      });
      // The body of a call that has been given up may never be read.
      if (reply.body instanceof Uint8Array || call.signal.aborted) {
        end();
        return reply;
      }
      call.signal.addEventListener('abort', end);
      return { ...reply, body: untilEnd(reply.body, end) };
    };
  }

  async close(): Promise<void> {
    const parts = [...this.#calls.keys()];
    this.#calls.clear();
    await Promise.all(parts.map((part) => part.close()));
  }

  #count(part: Part, change: number): void {
    const before = this.#calls.get(part);
    if (before === undefined) return;
    this.#calls.set(part, before + change);
    if (before + change > 0 || part === this.#current) return;
    this.#calls.delete(part);
    part.close().catch(() => {});
  }
}

async function* untilEnd(body: AsyncIterable<Uint8Array>, end: () => void): AsyncGenerator<Uint8Array, void> {
  try {
    yield* body;
  } finally {
    end();
  }
}
