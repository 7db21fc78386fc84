/** A local server that makes private agents look like ordinary ones: JSON-RPC and HTTP+JSON, in A2A 1.0 and 0.3, and gRPC. */

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chmod, lstat, unlink } from 'node:fs/promises';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { type AddressInfo, connect, type Server } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { isLoopback, listen, loadTls } from '@tacet/runtime/net';
import { parseSettings } from '@tacet/runtime/settings';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { type Lifecycle, lifecycleOf } from '../lifecycle.ts';
import { type SidecarOptions, type SidecarSettings, servedAgents, sidecarSchema } from '../serving/index.ts';
import { type GatewayStatus, JsonSession } from '../session/index.ts';
import { warnOnce } from '../settings.ts';
import type { GrpcPorts } from './grpc.ts';
import { tellsUsers } from './peer.ts';
import { routes } from './routes.ts';

export type { SidecarOptions };

export interface Sidecar extends Lifecycle {
  /** Its base URL, with no slash at the end. It holds a secret if the sidecar had to make one up. */
  readonly url: string;
  /** With `grpcPort`, the port of each agent by its name. The agent at the root is under `''`. */
  readonly grpcPorts: Readonly<Record<string, number>>;
  status(): Promise<GatewayStatus[]>;
}

/** How long the errors of calls that were cut short get to reach their callers. */
const FAREWELL_MS = 250;

export async function startSidecar(options: SidecarOptions): Promise<Sidecar> {
  const settings = parseSettings(sidecarSchema, options);
  const agents = servedAgents(settings);

  const addresses = new Map([...agents].map(([prefix, { address }]) => [prefix, [address].flat()[0] ?? '']));

  // The port is taken first, so that a busy one is found before any link shows itself to an observer.
  const tls = loadTls(settings);
  const server = tls ? createTlsServer(tls) : createServer();
  server.keepAliveTimeout = 120_000;
  const listening = startListening(server, settings);
  let grpc: GrpcPorts | undefined;
  const bound: Promise<void> = listening.then(async (http) => {
    if (settings.grpcPort === undefined) return;
    const { listenForGrpc } = await import('./grpc.ts');
    grpc = await listenForGrpc(settings, http, addresses, async (address) => (await opening).agent(address));
  });
  const opening = bound.then(() => JsonSession.open([...agents.values()], settings, { outlastsOutage: true }));
  const ready = opening.then(async (session) =>
    routes(session, { ...settings, secret: (await listening).secret }, addresses, grpc?.ports),
  );
  server.on('request', (request, response) => {
    ready.then((serve) => serve(request, response)).catch(() => response.destroy());
  });
  await ready.catch(async (error) => {
    server.close().closeAllConnections();
    grpc?.destroy();
    await (await opening).destroy();
    throw error;
  });

  const session = await opening;
  const gone = Promise.all([new Promise((resolve) => server.once('close', resolve)), grpc?.closed]);
  const lifecycle = lifecycleOf({
    before: () => {
      server.close();
      grpc?.close();
    },
    parts: () => [session],
    after: async () => {
      await Promise.race([gone, sleep(FAREWELL_MS, undefined, { ref: false })]);
      server.closeAllConnections();
      grpc?.destroy();
      await gone;
    },
  });
  void session.closed.then(lifecycle.close);
  const grpcPorts = [...(grpc?.ports ?? [])].map(([prefix, port]) => [prefix.slice('/agents/'.length), port]);
  return {
    ...lifecycle,
    url: (await listening).url,
    grpcPorts: Object.fromEntries(grpcPorts),
    status: () => session.status(),
  };
}

export interface Listening {
  readonly url: string;
  /** What every caller must show. Without one, only the sidecar's own user is served. */
  readonly secret: string | undefined;
}

/** Listens on the port or the Unix socket. Where nothing else could keep other users out, it makes up a secret. */
async function startListening(server: Server, settings: SidecarSettings): Promise<Listening> {
  const { secret, socket, host } = settings;
  if (socket !== undefined) {
    await listenOnSocket(server, socket, secret ? 0o666 : 0o600);
    return { url: `${settings.tlsCert ? 'https' : 'http'}://localhost`, secret };
  }
  const { url } = await listen(server, settings);
  if (secret) return { url, secret };
  const warn = warnOnce(settings.onWarning);
  if (await tellsUsers(server.address() as AddressInfo)) {
    if (!isLoopback(host)) warn('Callers on other machines are refused until you set --secret-file.');
    return { url, secret };
  }
  warn('This system cannot tell which user calls, so the URL holds a new secret. For a fixed one, set --secret-file.');
  const made = randomBytes(24).toString('base64url');
  return { url: `${url}/${made}`, secret: made };
}

async function listenOnSocket(server: Server, path: string, mode: number): Promise<void> {
  try {
    if (await isAbandoned(path)) await unlink(path);
    // The file is made within `listen`, so no other user can connect before it has its mode.
    const umask = process.umask(0o077);
    try {
      server.listen({ path, exclusive: true });
    } finally {
      process.umask(umask);
    }
    await once(server, 'listening');
    await chmod(path, mode);
  } catch (error) {
    server.close();
    throw (error as NodeJS.ErrnoException).code === 'EADDRINUSE'
      ? new TacetError('PORT_IN_USE', `${path} is in use, or is not a socket. Choose another --socket.`)
      : new TacetError('LISTEN_FAILED', `Cannot listen on ${path}: ${messageOf(error)}`);
  }
}

/** A process that was killed leaves its socket's file behind. */
async function isAbandoned(path: string): Promise<boolean> {
  if (!(await lstat(path).catch(() => undefined))?.isSocket()) return false;
  const probe = connect(path);
  const fault = await once(probe, 'connect').catch((error) => error.code);
  probe.destroy();
  return fault === 'ECONNREFUSED';
}
