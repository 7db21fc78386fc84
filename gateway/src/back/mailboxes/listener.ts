import { randomInt } from 'node:crypto';
import { createServer, type RequestListener, type Server } from 'node:http';
import { isLoopback, listen } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import { NEVER, type Store } from '../../store/store.ts';
import { type MailboxConfig, mailboxUrlOf } from './config.ts';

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
  { config, store, insecureHttp }: { config: MailboxConfig; store: Store; insecureHttp?: boolean },
): Promise<MailboxListener> {
  const given = mailboxUrlOf(config, insecureHttp);
  const server = createServer({ requestTimeout: 60_000 }, handler);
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
      if (!(error instanceof TacetError && error.code === 'PORT_IN_USE')) throw error;
      if (!mayMove) {
        const advice = 'Free it, since agents still post there, or give another with --mailbox-port.';
        throw new TacetError('PORT_IN_USE', `Port ${port}, which mailboxes had before, is already in use. ${advice}`);
      }
    }
  }
}
