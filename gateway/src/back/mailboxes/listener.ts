import { randomInt, timingSafeEqual } from 'node:crypto';
import { createServer, type IncomingMessage, type RequestListener, type Server } from 'node:http';
import type { Logger } from '@tacet/runtime/log';
import { BALANCED_IDLE_MS, checkUrl, isLoopback, listen, readBody } from '@tacet/runtime/net';
import { port } from '@tacet/runtime/settings';
import { isObject, type Json, mailboxIdOf, REPLY_LIMITS, readJson, readResult } from '@tacet/shared/a2a';
import { hasCode, TacetError } from '@tacet/shared/errors';
import { Limits, MediaType } from '@tacet/shared/http';
import { z } from 'zod';
import { NEVER, type Store } from '../../store/store.ts';
import type { Mailboxes } from './mailboxes.ts';
import { parsePostUrl } from './webhooks.ts';

const PORT_KEY = 'mailbox-port.v1';
/** Below the ranges from which systems lend ports to outgoing connections, one of which could hold it at a restart. */
const PORTS = [20_000, 32_000] as const;
const TRIES = 50;
const MAX_CONNECTIONS = 4096;

export interface MailboxListener {
  /** Without a slash at the end. */
  readonly url: string;
  /** Refuses a webhook whose events, posted by the agent at this URL, would never arrive. */
  checkReachable(agentUrl: string): void;
  close(): Promise<void>;
}

export async function startListener(
  handler: RequestListener,
  {
    config,
    store,
    insecureHttp,
    idleTimeout = BALANCED_IDLE_MS,
  }: { config: MailboxConfig; store: Store; insecureHttp?: boolean; idleTimeout?: number },
): Promise<MailboxListener> {
  const given = mailboxUrlOf(config, insecureHttp);
  const server = createServer({ requestTimeout: 60_000, keepAliveTimeout: idleTimeout }, handler);
  server.maxConnections = MAX_CONNECTIONS;
  const close = async (): Promise<void> => {
    const closed = new Promise((resolve) => server.close(resolve));
    server.closeAllConnections();
    await closed;
  };
  try {
    const own = config.port === 0 ? await listenAsBefore(server, config.host, store) : await listenOn(server, config);
    if (given) return { url: given.origin + given.pathname.replace(/\/$/, ''), checkReachable: () => {}, close };
    const local = (url: string): boolean => isLoopback(new URL(url).hostname);
    const checkReachable = (agentUrl: string): void => {
      if (store.fleet) throw noMailboxUrl("a balancer in front of every node's mailbox port");
      if (local(own.url) && !local(agentUrl)) throw noMailboxUrl('where this agent can reach the mailbox port');
    };
    return { url: own.url, checkReachable, close };
  } catch (error) {
    await close();
    throw error;
  }
}

function noMailboxUrl(where: string): TacetError {
  return new TacetError(
    'WEBHOOK_REFUSED',
    `The agent's events could not reach this gateway. Its operator must set --mailbox-url to ${where}.`,
  );
}

type Bound = { port: number; url: string };

function listenOn(server: Server, at: { host: string; port: number }): Promise<Bound> {
  return listen(server, at, '--mailbox-port');
}

/** Agents keep the webhook URLs that they were given, so the port must outlive the process. */
async function listenAsBefore(server: Server, host: string, store: Store): Promise<Bound> {
  const saved = await store.get('settings', PORT_KEY);
  let port = saved ? Number(Buffer.from(saved).toString()) : randomInt(...PORTS);
  for (let tries = 1; ; tries++, port = randomInt(...PORTS)) {
    try {
      const bound = await listenOn(server, { host, port });
      if (!saved) await store.putIfAbsent('settings', PORT_KEY, Buffer.from(String(port)), NEVER);
      return bound;
    } catch (error) {
      // In a fleet, the port's holder may be another node on this machine, which serves the same mailboxes.
      const mayMove = (!saved || store.fleet) && tries < TRIES;
      if (!hasCode(error, 'PORT_IN_USE')) throw error;
      if (!mayMove) {
        const advice = 'Free it, since agents still post there, or give another with --mailbox-port.';
        throw new TacetError('PORT_IN_USE', `Port ${port}, which mailboxes had before, is already in use. ${advice}`);
      }
    }
  }
}

export const mailboxSchema = z.strictObject({
  host: z.string().min(1).default('127.0.0.1').describe('The address on which agents post push notifications.'),
  port: port.default(0).describe('Its port. By default a free one, which is kept for later starts.'),
  url: z.string().optional().describe('The URL at which agents reach that listener, if not its own address.'),
});

export type MailboxConfig = z.output<typeof mailboxSchema>;

/** The configured URL, if any. Refuses settings under which events would cross a network unencrypted. */
export function mailboxUrlOf({ host, url }: MailboxConfig, insecureHttp: boolean | undefined): URL | undefined {
  const given = url === undefined ? undefined : checkUrl(url, 'The mailbox URL', insecureHttp);
  if (!isLoopback(host) && !insecureHttp && given?.protocol !== 'https:') {
    throw new TacetError(
      'INSECURE_HTTP',
      `Mailboxes on ${host} need an https:// --mailbox-url of a proxy that ends TLS, or --insecure-http.`,
    );
  }
  return given;
}

type Outcome = readonly [status: number, detail?: string];

const NO_MAILBOX: Outcome = [404, 'There is no such mailbox: it was closed or has expired.'];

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
  if (!writeSecret || !id || !mailbox || !sameKey(postKey, mailbox.postKey)) return NO_MAILBOX;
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
    if (hasCode(error, 'TOO_LARGE')) return lose(413, error.message);
    return lose(400, 'The body is not an A2A event in JSON.');
  }
  const outcome = await mailboxes.post(writeSecret, mailbox, event);
  if (outcome === 'stored') return [204];
  if (outcome === 'closed') return NO_MAILBOX;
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
