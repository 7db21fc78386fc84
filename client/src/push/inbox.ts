import type { Json } from '@tacet/shared/a2a';

/** The webhook URL whose events go to `Session.notifications()`. */
export const INBOX = 'tacet:inbox';

interface InboxEvent {
  readonly address: string;
  readonly taskId: string | undefined;
  /** Absent where events were lost. */
  readonly event: Json | undefined;
}

/** Hands events to a loop in this process, and holds each mailbox back until its last event has been dealt with. */
export class Inbox {
  /** Mailboxes for the inbox are not read until somebody asks for their events. */
  wanted = false;
  readonly #waiting: { posted: InboxEvent; done: () => void }[] = [];
  readonly #sleepers = new Set<() => void>();
  #closed = false;

  /** Resolves once a loop has dealt with it. */
  offer(posted: InboxEvent, signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const abandon = (): void => reject(signal.reason);
      signal.addEventListener('abort', abandon, { once: true });
      const done = (): void => {
        signal.removeEventListener('abort', abandon);
        resolve();
      };
      this.#waiting.push({ posted, done });
      this.#wake();
    });
  }

  async *events(): AsyncGenerator<InboxEvent> {
    while (!this.#closed) {
      const next = this.#waiting.shift();
      if (!next) {
        await new Promise<void>((resolve) => this.#sleepers.add(resolve));
        continue;
      }
      try {
        yield next.posted;
      } finally {
        next.done();
      }
    }
  }

  close(): void {
    this.#closed = true;
    this.#wake();
  }

  #wake(): void {
    for (const wake of this.#sleepers) wake();
    this.#sleepers.clear();
  }
}
