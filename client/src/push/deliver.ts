import {
  idsInEvent,
  isObject,
  isTerminal,
  type Json,
  type MailboxEntry,
  parseJson,
  REPLY_LIMITS,
  stringifyJson,
  visitEvent,
} from '@tacet/shared/a2a';
import { formatAddress } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { plain } from '../calls/reply.ts';
import type { MailboxRow } from '../ledger/index.ts';
import type { Gateway } from '../session/gateway.ts';
import { INBOX } from './inbox.ts';
import { postToWebhook } from './webhook.ts';

export interface Delivered {
  readonly taskId: string | undefined;
  /** The task has ended, so nothing more will come. */
  readonly last: boolean;
}

/** Gives one mailbox entry to the caller, in the form in which the agent would have posted it. */
export async function deliver(
  gateway: Gateway,
  row: MailboxRow,
  entry: MailboxEntry,
  signal: AbortSignal,
): Promise<Delivered> {
  const agent = gateway.agent(row.agent);
  let event = await eventOf(gateway, row, entry);
  const taskId = row.taskId ?? idsInEvent(event ?? null).tasks[0];
  let last = false;
  visitEvent(event ?? null, (node, kind) => {
    if (kind !== 'message' && isObject(node.status) && isTerminal(node.status.state)) last = true;
  });

  if (row.webhook.url === INBOX) {
    const { relay } = await gateway.link.status();
    const address = formatAddress({ relay, gatewayKey: gateway.key, agent: row.agent });
    await gateway.inbox.offer({ address, taskId, event }, signal);
    return { taskId, last };
  }
  // A webhook knows no gap marker, and one of 0.3 expects whole tasks: both get the task as it now stands.
  if (taskId && (event === undefined || (row.legacy && isObject(event) && !event.task && !event.message))) {
    try {
      event = { task: await agent.call('GetTask', { id: taskId, tenant: row.tenant }, { signal }) };
    } catch (error) {
      signal.throwIfAborted();
      gateway.warn(`A task could not be fetched for its webhook: ${messageOf(error)}`);
    }
  }
  if (event !== undefined) await postToWebhook(row.webhook, await encode(event, row.legacy), signal, gateway.warn);
  return { taskId, last };
}

/** Nothing stands for lost events, and for one that cannot be passed on: it must not hold up those behind it. */
async function eventOf(gateway: Gateway, row: MailboxRow, entry: MailboxEntry): Promise<Json | undefined> {
  if ('gap' in entry) {
    gateway.warn(
      'Push events were lost to a mailbox that was full or had expired. The task itself has its latest state.',
    );
    return undefined;
  }
  try {
    const event = parseJson(entry.body, REPLY_LIMITS);
    await gateway.agent(row.agent).receive('SubscribeToTask', event, row);
    return event;
  } catch (error) {
    if (!(error instanceof TacetError) || error.code === 'SESSION_CLOSED') throw error;
    gateway.warn(`A push event was left out. ${error.message}`);
    return undefined;
  }
}

async function encode(event: Json, legacy: boolean): Promise<{ body: string; contentType: string }> {
  if (!legacy) return { body: stringifyJson(event), contentType: 'application/a2a+json' };
  const [{ StreamResponse }, { V03PushNotificationSerializer }] = await Promise.all([
    import('@a2a-js/sdk'),
    import('@a2a-js/sdk/compat/v0_3/server'),
  ]);
  return new V03PushNotificationSerializer().serialize(StreamResponse.fromJSON(plain(event)));
}
