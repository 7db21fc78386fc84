import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { DataKeyPlace } from '@tacet/runtime/files';
import { backoffMs } from '@tacet/runtime/limits';
import {
  A2A_ERRORS,
  errorObject,
  idsInEvent,
  isObject,
  isTerminal,
  type Json,
  type MailboxEntry,
  REPLY_LIMITS,
  RpcError,
  readJson,
  stringifyJson,
  visitEvent,
  writeResult,
} from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { PrivateAgent } from '../calls/agent.ts';
import { Ledger, type MailboxRow, UNDELIVERED_ROWS, type UndeliveredRow } from '../ledger/index.ts';
import type { Warn } from '../settings.ts';
import { INBOX, type Inbox } from './inbox.ts';
import { postToWebhook } from './webhook.ts';

/** Each try at fetching a task costs a token, so they end up far apart. */
const FETCH_RETRY = { firstMs: 1000, maxMs: 10 * 60_000 };

/** Whose events a mailbox holds, and where they go. */
export interface DeliveryRoute {
  readonly agent: PrivateAgent;
  /** The agent's address, through the relay now in use. */
  address(): Promise<string>;
  readonly inbox: Inbox;
  /** Keeps the events that a webhook refuses. */
  readonly ledger: Ledger;
  readonly warn: Warn;
}

interface Delivered {
  readonly taskId: string | undefined;
  /** The task has ended, so nothing more will come. */
  readonly last: boolean;
}

/** Gives one mailbox entry to the caller, in the form in which the agent would have posted it. */
export async function deliver(
  route: DeliveryRoute,
  row: MailboxRow,
  entry: MailboxEntry,
  signal: AbortSignal,
): Promise<Delivered> {
  if ('outage' in entry && row.state !== 'open') return { taskId: row.taskId, last: true };
  const posted = await eventOf(route, row, entry);
  const taskId = row.taskId ?? idsInEvent(posted ?? null).tasks[0];
  const toInbox = row.webhook.url === INBOX;
  // A webhook knows no gap marker, and one of 0.3 expects whole tasks. After an outage nothing says what was missed.
  const partial = row.legacy && isObject(posted) && !posted.task && !posted.message;
  const wantsTask = 'outage' in entry || (!toInbox && (posted === undefined || partial));
  const fetched = taskId && wantsTask ? await fetchTask(route, row, taskId, signal) : undefined;
  const event = fetched ?? posted;
  let last = false;
  visitEvent(posted ?? fetched ?? null, (node, kind) => {
    if (kind !== 'message' && isObject(node.status) && isTerminal(node.status.state)) last = true;
  });

  const address = await route.address();
  if (toInbox) await route.inbox.offer({ address, taskId, event }, signal);
  else if (event !== undefined) {
    const body = stringifyJson(writeResult(row.legacy ? 'jsonrpc-0.3' : 'jsonrpc-1.0', 'SubscribeToTask', event));
    const contentType = row.legacy ? 'application/json' : 'application/a2a+json';
    await postToWebhook(row.webhook, { body, contentType }, signal, route.warn, async (status) =>
      keepUndelivered(route.ledger, { address, taskId, webhook: row.webhook.url, status, body }),
    );
  }
  return { taskId, last };
}

/** The task as it now stands, as an event. It waits out an agent or a gateway that is down. */
async function fetchTask(
  route: DeliveryRoute,
  row: MailboxRow,
  id: string,
  signal: AbortSignal,
): Promise<Json | undefined> {
  for (let failures = 0; ; failures++) {
    try {
      return { task: await route.agent.call('GetTask', { id, tenant: row.tenant }, { signal }) };
    } catch (error) {
      signal.throwIfAborted();
      const lasting = error instanceof RpcError && errorObject(error).code !== A2A_ERRORS.INTERNAL_ERROR.code;
      route.warn(`A task could not be fetched for its webhook${lasting ? '' : ' yet'}: ${messageOf(error)}`);
      if (lasting) return undefined;
      await sleep(backoffMs(failures, FETCH_RETRY), undefined, { signal });
    }
  }
}

/** An entry's event. Nothing for a gap, or for an event that cannot be passed on, which must not hold up later ones. */
async function eventOf(route: DeliveryRoute, row: MailboxRow, entry: MailboxEntry): Promise<Json | undefined> {
  if ('gap' in entry) {
    if (!entry.outage) {
      route.warn('Push events were lost to a mailbox that was full or had expired. The task has its latest state.');
    }
    return undefined;
  }
  try {
    const event = await readJson(entry.body, REPLY_LIMITS);
    await route.agent.receive('SubscribeToTask', event, row);
    return event;
  } catch (error) {
    if (!(error instanceof TacetError) || error.code === 'SESSION_CLOSED') throw error;
    route.warn(`A push event was left out. ${error.message}`);
    return undefined;
  }
}

// Events that a webhook kept rejecting. They are set aside, so that they neither hold up later ones nor get lost.

const MAX_CHARS = 64 * 1024 * 1024;

/** False if there is no room, and then the event has to stay in its mailbox. */
async function keepUndelivered(ledger: Ledger, event: UndeliveredRow): Promise<boolean> {
  let [rows, chars] = [1, event.body.length];
  for (const [, { body }] of ledger.undelivered.entries('')) [rows, chars] = [rows + 1, chars + body.length];
  if (rows > UNDELIVERED_ROWS || chars > MAX_CHARS) return false;
  await ledger.writeDurably(() => ledger.undelivered.put(`${Date.now()} ${randomUUID()}`, event));
  return true;
}

/** Hands each event to `take`, oldest first. With `remove`, those that were taken are then deleted. */
export async function readUndelivered(
  place: DataKeyPlace,
  take: (event: UndeliveredRow) => Promise<void>,
  remove: boolean,
): Promise<void> {
  if (!Ledger.existsIn(place.data)) return;
  const ledger = await Ledger.open(place.data, place);
  try {
    for (const [key, event] of [...ledger.undelivered.entries('')].sort(([a], [b]) => (a < b ? -1 : 1))) {
      await take(event);
      if (remove) await ledger.writeDurably(() => ledger.undelivered.remove(key));
    }
  } finally {
    await ledger.close();
  }
}
