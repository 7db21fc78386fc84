import { randomInt } from 'node:crypto';
import { createServer, type RequestListener, type Server } from 'node:http';
import type { Logger } from '@tacet/runtime/log';
import { listen } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import { NEVER, type Store } from '../store/store.ts';
import { type MailboxConfig, mailboxUrlOf } from './config.ts';

const PORT_KEY = 'mailbox-port.v1';
/** Below the ranges from which systems lend ports to outgoing connections, one of which could hold it at a restart. */
const PORTS = [20_000, 32_000] as const;
const TRIES = 50;
const MAX_CONNECTIONS = 4096;

export interface MailboxListener {
  /** Without a slash at the end. */
  readonly url: string;
  close(): Promise<void>;
}

export async function startListener(
  handler: RequestListener,
  {
    config,
    store,
    logger,
    insecureHttp,
  }: { config: MailboxConfig; store: Store; logger: Logger; insecureHttp?: boolean },
): Promise<MailboxListener> {
  const given = mailboxUrlOf(config, insecureHttp);
  if (store.fleet && !given) {
    logger.warn(
      'Without --mailbox-url, a webhook reaches only the node that made it. Set it to a balancer for all nodes.',
    );
  }
  const server = createServer({ requestTimeout: 60_000 }, handler);
  server.maxConnections = MAX_CONNECTIONS;
  const close = async (): Promise<void> => {
    const closed = new Promise((resolve) => server.close(resolve));
    server.closeAllConnections();
    await closed;
  };
  try {
    const own = config.port === 0 ? await listenAsBefore(server, config.host, store) : await listenOn(server, config);
    return { url: given ? given.origin + given.pathname.replace(/\/$/, '') : own.url, close };
  } catch (error) {
    await close();
    throw error;
  }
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
        const advice = 'If a gateway is already running on this data folder, stop it. Otherwise give --mailbox-port.';
        throw new TacetError('PORT_IN_USE', `Port ${port}, which mailboxes had before, is already in use. ${advice}`);
      }
    }
  }
}
