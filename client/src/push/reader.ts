import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '@tacet/runtime/limits';
import { readBody } from '@tacet/runtime/net';
import {
  errorObject,
  isObject,
  isTerminal,
  type MailboxEntry,
  REPLY_LIMITS,
  readJson,
  reasonOf,
} from '@tacet/shared/a2a';
import { READ_SECRET_FIELD } from '@tacet/shared/endpoint';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { documentOf } from '../calls/reply.ts';
import type { Ledger, MailboxRow } from '../ledger/index.ts';
import type { CallReply, Link } from '../link/index.ts';
import type { InnerRequest } from '../mls/index.ts';
import { type DeliveryRoute, deliver } from './deliver.ts';

/** How long a mailbox whose task or webhook has ended is still read, for events that were on their way. */
const QUIET_MS = 30_000;
/** How long a mailbox whose registering call failed waits for a first event, before it gives up its place. */
const DOUBT_MS = 600_000;
const TRIES_WHEN_MISSING = 3;

/** Changes a mailbox's row, whatever another process has made of it meanwhile. */
export function updateMailbox(
  ledger: Ledger,
  key: string,
  change: (row: MailboxRow) => Partial<MailboxRow>,
): Promise<void> {
  return ledger.write(() => {
    const row = ledger.mailboxes.get(key);
    if (row) ledger.mailboxes.put(key, { ...row, ...change(row) });
  });
}

type MailboxCall = InnerRequest & { readonly operation: 'ReadMailbox' | 'AckMailbox'; readonly signal: AbortSignal };

interface MailboxSource {
  /** Throws while the gateway cannot be called. */
  link(): Link;
  /** Read over a tunnel, where the profile allows one. */
  readonly tunnel: boolean;
  /** Whether the call that creates the mailbox is still on its way. */
  isExpected(): boolean;
}

/** Delivers one mailbox's entries in order and at least once, until its task ends or `stop` is called. */
export class MailboxReader {
  readonly #route: DeliveryRoute;
  readonly #source: MailboxSource;
  readonly #ledger: Ledger;
  readonly #key: string;
  readonly #stop = new AbortController();
  #running: Promise<void> | undefined;
  #failures = 0;
  /** The acknowledgement to send once the one in flight is answered. */
  #owed: number | undefined;
  #acknowledging = false;

  constructor(key: string, source: MailboxSource, route: DeliveryRoute) {
    this.#key = key;
    this.#source = source;
    this.#route = route;
    this.#ledger = route.ledger;
  }

  start(): Promise<void> {
    this.#running ??= this.#run();
    return this.#running;
  }

  async stop(): Promise<void> {
    this.#stop.abort();
    await this.#running;
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    for (let misses = 0; !signal.aborted; ) {
      const expected = this.#source.isExpected();
      try {
        if (misses >= TRIES_WHEN_MISSING) await this.#reportLoss();
        else if (!(await this.#drain())) continue;
        await updateMailbox(this.#ledger, this.#key, () => ({ state: 'closed' }));
        return;
      } catch (error) {
        if (signal.aborted) return;
        if (reasonOf(errorObject(error)) === 'MAILBOX_NOT_FOUND') misses += expected ? 0 : 1;
        else this.#route.warn(`A mailbox cannot be read just now, and will be tried again. ${messageOf(error)}`);
        // A try at an endpoint may need a key package, which costs a token.
        const pauseMs = backoffMs(this.#failures++, { maxMs: this.#route.agent.endpoint ? 60_000 : 4000 });
        await sleep(pauseMs, undefined, { signal }).catch(() => {});
      }
    }
  }

  /** A mailbox that is gone while its task goes on has expired, and with it whatever the agent posted. */
  async #reportLoss(): Promise<void> {
    const row = this.#ledger.mailboxes.get(this.#key);
    if (row?.state !== 'open' || row.taskId === undefined || row.doubtedAt !== undefined) return;
    await deliver(this.#route, row, { offset: row.next, gap: true }, this.#stop.signal);
  }

  /** Reads until nothing more is awaited. Resolves to whether the mailbox is then closed, which takes an empty one. */
  async #drain(): Promise<boolean> {
    const start = this.#ledger.mailboxes.get(this.#key);
    if (!start) return true;
    const quiet = new AbortController();
    const signal = AbortSignal.any([this.#stop.signal, quiet.signal]);
    const tunnel = this.#source.tunnel && this.#source.link().profile !== 'cover';
    const path = `/mailbox?from=${start.next}`;
    const expect = tunnel ? 'tunnel' : 'mailbox';
    const reply = await this.#call(start, { operation: 'ReadMailbox', method: 'GET', path, expect, signal });

    // Bytes count as activity too: under cover one large entry takes longer than the quiet time.
    let busy = false;
    let heard = false;
    async function* watched(): AsyncGenerator<Uint8Array> {
      for await (const bytes of reply.body) {
        heard = true;
        yield bytes;
      }
    }
    let ended = false;
    const watch = setInterval(async () => {
      if (ended && !busy && !heard) quiet.abort();
      heard = false;
      ended = await this.#hasEnded().catch(() => false);
    }, QUIET_MS);

    let next = start.next;
    try {
      for await (const entry of entriesOf(watched())) {
        busy = true;
        const row = this.#ledger.mailboxes.get(this.#key) ?? start;
        const { taskId, last } = await deliver(this.#route, row, entry, this.#stop.signal);
        next = entry.offset + 1;
        this.#failures = 0;
        await updateMailbox(this.#ledger, this.#key, (now) => ({
          next: Math.max(now.next, next),
          taskId,
          doubtedAt: undefined,
          state: last ? 'ending' : now.state,
        }));
        if (last) break;
        void this.#acknowledge(start, next);
        busy = false;
      }
    } catch (error) {
      if (!quiet.signal.aborted) throw error;
    } finally {
      clearInterval(watch);
    }
    return (await this.#post(start, `/mailbox?before=${next}&close=1`)) === 204;
  }

  async #hasEnded(): Promise<boolean> {
    const row = this.#ledger.mailboxes.get(this.#key);
    if (row?.state !== 'open' || Date.now() - (row.doubtedAt ?? Date.now()) > DOUBT_MS) return true;
    const names = await this.#route.agent.names();
    return row.taskId !== undefined && isTerminal(names.task(row.tenant, row.taskId)?.state);
  }

  /** Frees room in the mailbox. One that fails loses nothing, since the next covers it. */
  async #acknowledge(row: MailboxRow, before: number): Promise<void> {
    this.#owed = before;
    if (this.#acknowledging) return;
    this.#acknowledging = true;
    while (this.#owed !== undefined) {
      const path = `/mailbox?before=${this.#owed}`;
      this.#owed = undefined;
      await this.#post(row, path).catch(() => {});
    }
    this.#acknowledging = false;
  }

  async #post(row: MailboxRow, path: string): Promise<number> {
    const reply = await this.#call(row, { operation: 'AckMailbox', method: 'POST', path, signal: this.#stop.signal });
    await readBody(reply.body, 1024);
    return reply.status;
  }

  async #call(row: MailboxRow, call: MailboxCall): Promise<CallReply> {
    const { operation, signal, ...request } = call;
    const headers = [[READ_SECRET_FIELD, row.readSecret]] as const;
    const sealed = this.#route.agent.endpoint?.call({ operation, signal, conversation: row.claim }, async () => ({
      ...request,
      headers,
    }));
    const credential = Buffer.from(row.readSecret, 'base64url');
    const reply = await (sealed ?? this.#source.link().call({ ...call, agent: '', credential }));
    // With any other status the body is a fault, which this throws.
    if (reply.status >= 300) await documentOf(reply);
    return reply;
  }
}

/** An event is quoted in its line, which can double it. */
const LINE = { bytes: 2 * REPLY_LIMITS.bytes + 1024 };

/** The entries of a mailbox's read stream, which has one JSON object on each line. */
export async function* entriesOf(body: AsyncIterable<Uint8Array>): AsyncGenerator<MailboxEntry> {
  let pieces: Uint8Array[] = [];
  let length = 0;
  for await (let bytes of body) {
    for (let end = bytes.indexOf(0x0a); end >= 0; end = bytes.indexOf(0x0a)) {
      const line = Buffer.concat([...pieces, bytes.subarray(0, end)]);
      bytes = bytes.subarray(end + 1);
      pieces = [];
      length = 0;
      if (line.length > 0) yield await entryOf(line);
    }
    pieces.push(bytes);
    length += bytes.length;
    if (length > LINE.bytes) throw new TacetError('TOO_LARGE', 'A mailbox entry is over the limit.');
  }
  if (length > 0) throw new TacetError('STREAM_BROKEN', 'The mailbox stream ended inside an entry.');
}

async function entryOf(line: Uint8Array): Promise<MailboxEntry> {
  const entry = await readJson(line, LINE);
  if (isObject(entry) && typeof entry.offset === 'number' && Number.isSafeInteger(entry.offset)) {
    const { offset, gap, outage, body, contentType } = entry;
    if (gap === true) return { offset, gap, ...(outage === true && { outage }) };
    if (typeof body === 'string') return { offset, body, contentType: String(contentType) };
  }
  throw new TacetError('MALFORMED', 'The gateway sent a line that is not a mailbox entry.');
}
