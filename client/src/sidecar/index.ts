/** A local server that makes private agents look like ordinary ones: JSON-RPC and HTTP+JSON, in A2A 1.0 and 0.3. */
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadTls } from '@tacet/runtime/net';
import { parseSettings } from '@tacet/runtime/settings';
import { type SidecarOptions, servedAgents, sidecarSchema } from '../serving/index.ts';
import { Caller, type GatewayStatus } from '../session/caller.ts';
import { startListening } from './listener.ts';
import { routes } from './routes.ts';

export type { SidecarOptions };

export interface Sidecar {
  /** Its base URL, with no slash at the end. It holds a secret if the sidecar had to make one up. */
  readonly url: string;
  status(): Promise<GatewayStatus[]>;
  /** Fails the open calls now. Under `cover` it resolves when the current epoch is over. */
  close(): Promise<void>;
  /** Stops at once, which under `cover` shows an observer when the work ended. */
  destroy(): Promise<void>;
  /** Resolves when it has stopped, as it does by itself at the end of `stayForMs`. */
  readonly closed: Promise<void>;
}

/** How long the errors of calls that were cut short get to reach their callers. */
const FAREWELL_MS = 250;

export async function startSidecar(options: SidecarOptions): Promise<Sidecar> {
  const settings = parseSettings(sidecarSchema, options);
  const agents = servedAgents(settings);

  // The port is taken first, so that a busy one is found before any link shows itself to an observer.
  const tls = loadTls(settings);
  const server = tls ? createTlsServer(tls) : createServer();
  server.keepAliveTimeout = 120_000;
  const listening = startListening(server, settings);
  const opening = listening.then(() => Caller.open([...agents.values()], settings, { outlastsOutage: true }));
  const ready = opening.then(async (caller) => {
    const addresses = [...agents].map(([prefix, { address }]) => [prefix, [address].flat()[0] ?? ''] as const);
    return routes(caller, { ...settings, secret: (await listening).secret }, new Map(addresses));
  });
  server.on('request', (request, response) => {
    ready.then((serve) => serve(request, response)).catch(() => response.destroy());
  });
  await ready.catch(async (error) => {
    server.close().closeAllConnections();
    await (await opening).destroy();
    throw error;
  });

  const caller = await opening;
  const gone = new Promise((resolve) => server.once('close', resolve));
  const closed = caller.closed.then(async () => {
    server.close();
    await Promise.race([gone, sleep(FAREWELL_MS, undefined, { ref: false })]);
    server.closeAllConnections();
    await gone;
  });
  return {
    url: (await listening).url,
    closed,
    status: () => caller.status(),
    close(): Promise<void> {
      server.close();
      return caller.close().then(() => closed);
    },
    destroy: () => caller.destroy().then(() => closed),
  };
}
