import { timingSafeEqual } from 'node:crypto';
import type { IncomingMessage, RequestListener } from 'node:http';
import type { Logger } from '@tacet/runtime/log';
import { readBody } from '@tacet/runtime/net';
import { isObject, type Json, mailboxIdOf, REPLY_LIMITS, readJson, readResult } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { Limits, MediaType } from '@tacet/shared/http';
import type { Mailboxes } from './mailboxes.ts';
import { parsePostUrl } from './webhooks.ts';

type Outcome = readonly [status: number, detail?: string];

/** The agents' side of mailboxes: a webhook that answers 2xx only for an event that is durable. */
export function receiveEvents(mailboxes: Mailboxes, logger: Logger): RequestListener {
  return async (request, response) => {
    const [status, detail] = await receive(mailboxes, request).catch((error): Outcome => {
      logger.warn(
        { code: error instanceof TacetError ? error.code : undefined },
        'A push notification was not stored.',
      );
      mailboxes.outages.recordLater();
      return [503, 'The event could not be stored. Post it again.'];
    });
    if (!detail) return void response.writeHead(status).end();
    const retry = status === 429 || status === 503 ? { 'retry-after': '5' } : {};
    response.writeHead(status, { 'content-type': MediaType.problem, ...retry });
    response.end(JSON.stringify({ status, detail }));
  };
}

async function receive(mailboxes: Mailboxes, request: IncomingMessage): Promise<Outcome> {
  const { postKey, writeSecret } = parsePostUrl(request.url ?? '');
  const id = writeSecret && mailboxIdOf(writeSecret);
  const mailbox = id && (await mailboxes.find(id));
  if (!writeSecret || !id || !mailbox || !sameKey(postKey, mailbox.postKey))
    return [404, 'There is no such mailbox: it was closed or has expired.'];
  if (request.method !== 'POST') return [405, 'A mailbox takes only POST.'];

  const lose = async (...outcome: Outcome): Promise<Outcome> => {
    await mailboxes.markGap(id, mailbox);
    return outcome;
  };
  let event: Json;
  try {
    event = await eventOf(await readBody(request.iterator({ destroyOnReturn: false }), Limits.requestBytes));
  } catch (error) {
    request.resume();
    if (error instanceof TacetError && error.code === 'TOO_LARGE') return lose(413, error.message);
    return lose(400, 'The body is not an A2A event in JSON.');
  }
  const outcome = await mailboxes.post(writeSecret, mailbox, event);
  if (outcome === 'stored') return [204];
  // No gap is marked, since even that would tell of the other task's events.
  if (outcome === 'foreign') return [403, 'The event is about a task of another caller.'];
  return lose(429, 'The mailbox is full until its client reads it.');
}

function sameKey(given: string, expected: string): boolean {
  const [a, b] = [Buffer.from(given), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}

/** One dialect crosses the wire, so the event of a 0.3 agent is translated here. */
async function eventOf(body: Uint8Array): Promise<Json> {
  const event = await readJson(body, REPLY_LIMITS);
  const legacy = isObject(event) && ['kind', 'id', 'taskId', 'parts'].some((member) => member in event);
  return readResult(legacy ? 'jsonrpc-0.3' : 'jsonrpc-1.0', 'SubscribeToTask', event);
}
