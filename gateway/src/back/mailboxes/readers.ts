import { MAILBOX_SECRET_BYTES, mailboxIdOf, writeSecretOf } from '@tacet/shared/a2a';
import type { Opening } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { type Admission, type Handler, queryOf, type Reply } from '../../service.ts';
import type { Mailboxes } from './mailboxes.ts';

/** Reading costs no token. A reader that is gone may linger, so the oldest makes room. */
const MAX_READERS = 4;
/** How long an entry waits if the hint of it is lost. */
const POLL_MS = 2000;

/** The client's side of mailboxes: ReadMailbox and AckMailbox. */
export class MailboxReaders {
  readonly #mailboxes: Mailboxes;
  readonly #readers = new Map<string, Set<AbortController>>();

  constructor(mailboxes: Mailboxes) {
    this.#mailboxes = mailboxes;
  }

  readonly admit: Admission = async (opening) => {
    await this.#open(opening);
  };

  readonly read: Handler = async (call) => {
    const from = offsetIn(queryOf(call, 'GET', '/mailbox'), 'from');
    await this.#open(call.opening);
    const body = this.#follow(writeSecretOf(call.opening.credential), from, call.signal);
    return { status: 200, headers: [['content-type', 'application/jsonl']], body };
  };

  readonly acknowledge: Handler = async (call) => {
    const query = queryOf(call, 'POST', '/mailbox');
    const before = offsetIn(query, 'before');
    const id = await this.#open(call.opening);
    const reply = (status: number): Reply => ({ status, headers: [], body: new Uint8Array() });
    if (query.get('close') === '1') return reply((await this.#mailboxes.close(id, before)) ? 204 : 202);
    await this.#mailboxes.acknowledge(id, before);
    return reply(204);
  };

  close(): void {
    for (const readers of this.#readers.values()) for (const reader of readers) reader.abort();
  }

  async #open({ credential }: Opening): Promise<string> {
    const id = mailboxIdOf(writeSecretOf(credential));
    if (credential.length === MAILBOX_SECRET_BYTES && (await this.#mailboxes.find(id))) return id;
    throw new TacetError(
      'MAILBOX_NOT_FOUND',
      'There is no such mailbox: it was closed, has expired or was never made.',
    );
  }

  /** Ends cleanly only when the mailbox does. */
  async *#follow(writeSecret: Uint8Array, from: number, signal: AbortSignal): AsyncGenerator<Uint8Array, void> {
    const id = mailboxIdOf(writeSecret);
    const reader = new AbortController();
    const bell = new Bell();
    const stop = (): void => reader.abort();
    let unwatch: (() => void) | undefined;
    try {
      this.#join(id, reader);
      signal.addEventListener('abort', stop);
      reader.signal.addEventListener('abort', bell.ring);
      unwatch = await this.#mailboxes.watch(id, bell.ring);
      for (let next = from; !signal.aborted && !reader.signal.aborted; ) {
        const entries = await this.#mailboxes.read(writeSecret, next);
        const last = entries.at(-1);
        if (last) {
          next = last.offset + 1;
          yield Buffer.from(entries.map((entry) => `${JSON.stringify(entry)}\n`).join(''));
        } else if (await this.#mailboxes.markOutage(id)) {
          await bell.wait(POLL_MS);
        } else {
          return;
        }
      }
      throw new TacetError(
        'MAILBOX_READ_ENDED',
        'This read of the mailbox was ended. Read again from the last offset.',
      );
    } finally {
      unwatch?.();
      signal.removeEventListener('abort', stop);
      this.#leave(id, reader);
    }
  }

  #join(id: string, reader: AbortController): void {
    const readers = this.#readers.get(id) ?? new Set();
    this.#readers.set(id, readers.add(reader));
    const [oldest] = readers;
    if (oldest && readers.size > MAX_READERS) {
      readers.delete(oldest);
      oldest.abort();
    }
  }

  #leave(id: string, reader: AbortController): void {
    const readers = this.#readers.get(id);
    if (readers?.delete(reader) && readers.size === 0) this.#readers.delete(id);
  }
}

/** Remembers a ring that comes while nobody waits, as when an entry lands during a read. */
class Bell {
  #rung = false;
  #wake: (() => void) | undefined;

  readonly ring = (): void => {
    this.#rung = true;
    this.#wake?.();
  };

  async wait(ms: number): Promise<void> {
    if (!this.#rung) {
      const timer = setTimeout(this.ring, ms);
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
      clearTimeout(timer);
    }
    this.#rung = false;
  }
}

function offsetIn(query: URLSearchParams, name: string): number {
  const text = query.get(name) ?? '0';
  if (/^\d{1,15}$/.test(text)) return Number(text);
  throw new TacetError('MALFORMED', `The parameter "${name}" must be an offset: a whole number from 0.`);
}
