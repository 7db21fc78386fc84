/** A local server that makes private agents look like ordinary ones: JSON-RPC and HTTP+JSON, in A2A 1.0 and 0.3. */
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadTls } from '@tacet/runtime/net';
import { parseSettings } from '@tacet/runtime/settings';
import { type Lifecycle, lifecycleOf } from '../lifecycle.ts';
import { type SidecarOptions, servedAgents, sidecarSchema } from '../serving/index.ts';
import { type GatewayStatus, JsonSession } from '../session/index.ts';
import { startListening } from './listener.ts';
import { routes } from './routes.ts';

export type { SidecarOptions };

export interface Sidecar extends Lifecycle {
  /** Its base URL, with no slash at the end. It holds a secret if the sidecar had to make one up. */
  readonly url: string;
  status(): Promise<GatewayStatus[]>;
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
  const opening = listening.then(() => JsonSession.open([...agents.values()], settings, { outlastsOutage: true }));
  const ready = opening.then(async (session) => {
    const addresses = [...agents].map(([prefix, { address }]) => [prefix, [address].flat()[0] ?? ''] as const);
    return routes(session, { ...settings, secret: (await listening).secret }, new Map(addresses));
  });
  server.on('request', (request, response) => {
    ready.then((serve) => serve(request, response)).catch(() => response.destroy());
  });
  await ready.catch(async (error) => {
    server.close().closeAllConnections();
    await (await opening).destroy();
    throw error;
  });

  const session = await opening;
  const gone = new Promise((resolve) => server.once('close', resolve));
  const lifecycle = lifecycleOf({
    before: () => void server.close(),
    parts: () => [session],
    after: async () => {
      await Promise.race([gone, sleep(FAREWELL_MS, undefined, { ref: false })]);
      server.closeAllConnections();
      await gone;
    },
  });
  void session.closed.then(lifecycle.close);
  return { ...lifecycle, url: (await listening).url, status: () => session.status() };
}
