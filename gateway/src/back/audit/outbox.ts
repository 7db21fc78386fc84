import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '@tacet/runtime/limits';
import { TacetError } from '@tacet/shared/errors';
import { NEVER, type Store } from '../../store/index.ts';

/** A record on its way to the webhook. */
export interface Delivery {
  readonly id: string;
  readonly expiry: number;
  /** The record, as JSON. */
  readonly body: string;
}

/** Holds deliveries durably, and retries each until the webhook takes it or it expires. */
export interface Outbox {
  add(delivery: Delivery): Promise<void>;
  close(): Promise<void>;
}

/** Resolves to whether the delivery is done with. */
export type Deliver = (delivery: Delivery) => Promise<boolean>;

export const MAX_BACKLOG = 1_000_000;
export const SENT_AT_ONCE = 16;

export function backlogFull(): TacetError {
  return new TacetError('AUDIT_BACKLOG_FULL', 'Too many records await the audit webhook. The operator must mend it.');
}

const LOG = 'audit';
const PAGE_BYTES = 64 * 1024;
const IDLE_MS = 1000;
// Each delivery carries its own expiry. A log that expired would start its offsets again under the sender.
const LIMITS = { entries: MAX_BACKLOG, bytes: 1024 ** 3, expiry: NEVER };
const UNLIMITED = { ...LIMITS, entries: Number.POSITIVE_INFINITY, bytes: Number.POSITIVE_INFINITY };

/** An outbox in one of the store's logs. An entry is trimmed only once it is sent, or appended again. */
export function openLogOutbox(store: Store, send: Deliver): Outbox {
  const stopping = new AbortController();
  const decoder = new TextDecoder();
  let added = new AbortController();

  /** Sends the oldest entries. Those that fail go to the back, so that one bad record holds up no other. */
  async function sendOldest(): Promise<'idle' | 'sent' | 'failed'> {
    const page = (await store.read(LOG, 0, PAGE_BYTES)).slice(0, SENT_AT_ONCE);
    const last = page.at(-1);
    if (!last) return 'idle';
    const sent = await Promise.all(page.map(({ value }) => send(JSON.parse(decoder.decode(value)))));
    await Promise.all(page.map(({ value }, index) => sent[index] || store.append(LOG, value, UNLIMITED)));
    await store.trim(LOG, last.offset + 1);
    return sent.includes(true) ? 'sent' : 'failed';
  }

  async function run(): Promise<void> {
    for (let failures = 0; !stopping.signal.aborted; ) {
      if (added.signal.aborted) added = new AbortController();
      const outcome = await sendOldest().catch(() => 'failed');
      failures = outcome === 'failed' ? failures + 1 : 0;
      if (outcome === 'sent') continue;
      const [delay, { signal }] = outcome === 'idle' ? [IDLE_MS, added] : [backoffMs(failures - 1), stopping];
      await sleep(delay, undefined, { signal }).catch(() => {});
    }
  }

  const running = run();
  return {
    async add(delivery: Delivery): Promise<void> {
      if ((await store.append(LOG, Buffer.from(JSON.stringify(delivery)), LIMITS)) === undefined) throw backlogFull();
      added.abort();
    },
    async close(): Promise<void> {
      stopping.abort();
      added.abort();
      await running;
    },
  };
}
