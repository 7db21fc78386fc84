/** Push notifications for callers without an address: agents post to the gateway, and clients read by offset. */
import { randomBytes } from 'node:crypto';
import { DataKey } from '@tacet/runtime/files';
import { idsInEvent, type Json, type MailboxEntry, mailboxIdOf, mailboxKeyOf, writeJson } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { type LogEntry, NEVER, type Store } from '../../store/store.ts';
import { bindIds, type Claimant } from '../claims/claimed-call.ts';
import type { ClaimLedger } from '../claims/ledger.ts';

export interface MailboxLimits {
  /** Both count only what has not been acknowledged. */
  readonly entries: number;
  readonly bytes: number;
}

const MAILBOX_LIMITS: MailboxLimits = { entries: 10_000, bytes: 64 * 1024 * 1024 };
const LIFETIME_MS = 30 * 86_400_000;
const BATCH_BYTES = 64 * 1024;

const FORMAT = 1;
/** An entry's first byte. An event follows `plain`, as format 1 wrote it, or `sealed`. Either alone is a gap. */
const Entry = { plain: 1, sealed: 2 } as const;
const GAP = Uint8Array.of(Entry.plain);
const OUTAGE = Uint8Array.of(Entry.sealed);
const WAKE = new Uint8Array(1);

export interface Mailbox {
  readonly format: typeof FORMAT;
  /** Fixed at creation and shared with the log, whose offsets would start again if it expired first. */
  readonly expiry: number;
  /** Known to the agent alone. Events bind ids, so the caller, who knows the write secret, must not be able to post. */
  readonly postKey: string;
  /** Under whose claim the ids in its events are bound, unless the agent keeps callers apart itself. */
  readonly claimant?: Claimant;
  /** The latest outage that its log marks, or that was over before it was made. */
  readonly outage?: string;
}

/** Durable queues of push notifications, by the hash of their write secrets. */
export class Mailboxes {
  readonly outages: Outages;
  readonly #store: Store;
  readonly #ledger: ClaimLedger;
  readonly #limits: MailboxLimits;

  constructor(store: Store, ledger: ClaimLedger, limits: MailboxLimits = MAILBOX_LIMITS) {
    this.outages = new Outages(store);
    this.#store = store;
    this.#ledger = ledger;
    this.#limits = limits;
  }

  /** Resolves to the mailbox, which is left as it is if it exists. */
  async create(id: string, claimant: Claimant | undefined): Promise<Mailbox> {
    const mailbox: Mailbox = {
      format: FORMAT,
      expiry: Date.now() + LIFETIME_MS,
      postKey: randomBytes(16).toString('base64url'),
      claimant: claimant && { ...claimant, hashes: claimant.hashes.slice(0, 1) },
      outage: await this.outages.latest(),
    };
    const stored = await this.#store.putIfAbsent('mailboxes', id, Buffer.from(JSON.stringify(mailbox)), mailbox.expiry);
    return stored ? mailboxOf(stored) : mailbox;
  }

  async find(id: string): Promise<Mailbox | undefined> {
    const stored = await this.#store.get('mailboxes', id);
    return stored && mailboxOf(stored);
  }

  /** Resolves to `stored` once the event is durable. */
  async post(
    writeSecret: Uint8Array,
    { claimant, expiry }: Mailbox,
    event: Json,
  ): Promise<'stored' | 'full' | 'foreign' | 'closed'> {
    const ids = idsInEvent(event);
    // An agent that takes a send for a repeat may hang its webhook on the task of whoever sent it first.
    if (claimant && !(await bindIds(this.#ledger, claimant, ids)) && ids.tasks.length > 0) return 'foreign';
    const entry = Buffer.concat([Uint8Array.of(Entry.sealed), keyOf(writeSecret).seal(await writeJson(event), '')]);
    const id = mailboxIdOf(writeSecret);
    if (!(await this.#append(id, entry, { ...this.#limits, expiry }))) return 'full';
    // This writes and then looks, and so does `close`, so at least one of them sees the other.
    return (await this.find(id)) ? 'stored' : 'closed';
  }

  /** Gaps may pass the limit by one entry, so a gap that does not fit follows a gap that did. */
  async markGap(id: string, { expiry }: Mailbox, gap = GAP): Promise<void> {
    const { entries, bytes } = this.#limits;
    await this.#append(id, gap, { entries: entries + 1, bytes: bytes + entries + 1, expiry });
  }

  /** Marks a gap if there has been an outage since the last. Resolves to false if the mailbox is gone. */
  async markOutage(id: string): Promise<boolean> {
    const [stored, outage] = await Promise.all([this.#store.get('mailboxes', id), this.outages.latest()]);
    const mailbox = stored && mailboxOf(stored);
    if (!stored || !mailbox || mailbox.outage === outage) return stored !== undefined;
    await this.markGap(id, mailbox, OUTAGE);
    const marked = Buffer.from(JSON.stringify({ ...mailbox, outage }));
    await this.#store.replace('mailboxes', id, stored, marked, mailbox.expiry);
    return true;
  }

  /** The next entries from `offset` on, with each run of gaps as its last. */
  async read(writeSecret: Uint8Array, offset: number): Promise<MailboxEntry[]> {
    const stored = await this.#store.read(logOf(mailboxIdOf(writeSecret)), offset, BATCH_BYTES);
    const entries = stored.map((entry) => entryOf(entry, writeSecret));
    return entries.filter((entry, index) => !('gap' in entry && 'gap' in (entries[index + 1] ?? {})));
  }

  acknowledge(id: string, before: number): Promise<void> {
    return this.#store.trim(logOf(id), before);
  }

  /** Resolves to false, and only acknowledges, if entries from `before` on are still waiting. */
  async close(id: string, before: number): Promise<boolean> {
    const hasMore = async (): Promise<boolean> => (await this.#store.read(logOf(id), before, 1)).length > 0;
    if (await hasMore()) {
      await this.acknowledge(id, before);
      return false;
    }
    const stored = await this.#store.get('mailboxes', id);
    await this.#store.delete('mailboxes', id);
    // An event that came meanwhile may have been acknowledged to the agent.
    if (stored && (await hasMore())) {
      await this.#store.putIfAbsent('mailboxes', id, stored, mailboxOf(stored).expiry);
      return false;
    }
    await this.acknowledge(id, Number.MAX_SAFE_INTEGER);
    this.#wake(id);
    return true;
  }

  /** A hint that there is something to read, on any node. It may be lost. */
  watch(id: string, listener: () => void): Promise<() => void> {
    return this.#store.subscribe(logOf(id), listener);
  }

  async #append(id: string, entry: Uint8Array, limits: MailboxLimits & { expiry: number }): Promise<boolean> {
    const appended = (await this.#store.append(logOf(id), entry, limits)) !== undefined;
    if (appended) this.#wake(id);
    return appended;
  }

  #wake(id: string): void {
    // Readers also poll, so an entry that is stored is not reported as failed for want of this.
    this.#store.publish(logOf(id), WAKE).catch(() => {});
  }
}

export function logOf(id: string): string {
  return `mailbox:${id}`;
}

function mailboxOf(stored: Uint8Array): Mailbox {
  const mailbox: Mailbox = JSON.parse(Buffer.from(stored).toString());
  checkFormat(mailbox.format);
  return mailbox;
}

const keyOf = (writeSecret: Uint8Array): DataKey => new DataKey(mailboxKeyOf(writeSecret));

function entryOf({ offset, value }: LogEntry, writeSecret: Uint8Array): MailboxEntry {
  checkFormat(value[0], Entry.sealed);
  const [sealed, rest] = [value[0] === Entry.sealed, value.subarray(1)];
  if (rest.length === 0) return { offset, gap: true, ...(sealed && { outage: true }) };
  const event = sealed ? keyOf(writeSecret).open(rest, '') : rest;
  if (!event) return { offset, gap: true };
  return { offset, contentType: 'application/a2a+json', body: new TextDecoder().decode(event) };
}

function checkFormat(format: number | undefined, latest: number = FORMAT): void {
  if (!format || format > latest) {
    throw new TacetError('STORE_VERSION', 'A mailbox was stored by a later version of tacet. Upgrade this gateway.');
  }
}

const KEY = 'mailbox-outage.v1';
const REREAD_MS = 1000;

/**
 * Names the latest time in which the gateway took no posts. Agents post once and do not retry, so a mailbox that has
 * not yet been told of that time may lack events.
 */
export class Outages {
  readonly #store: Store;
  #latest: { name: string; readAt: number } | undefined;
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Records that an outage has ended, as at a start. */
  async record(): Promise<void> {
    await this.#store.put('settings', KEY, randomBytes(12), NEVER);
    this.#latest = undefined;
  }

  /** For a post that could not be stored. It is recorded once the store works again. */
  recordLater(): void {
    if (this.#closed) return;
    this.#retry ??= setTimeout(() => {
      this.#retry = undefined;
      this.record().catch(() => this.recordLater());
    }, REREAD_MS).unref();
  }

  async latest(): Promise<string> {
    const readAt = performance.now();
    if (this.#latest && readAt - this.#latest.readAt < REREAD_MS) return this.#latest.name;
    const name = Buffer.from((await this.#store.get('settings', KEY)) ?? []).toString('base64url');
    this.#latest = { name, readAt };
    return name;
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#retry);
  }
}
