/** A local server that makes private agents look like ordinary ones: JSON-RPC and HTTP+JSON, in A2A 1.0 and 0.3, and gRPC. */

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chmod, lstat, unlink } from 'node:fs/promises';
import { createServer } from 'node:http';
import { createServer as createTlsServer, Server as TlsServer } from 'node:https';
import { type AddressInfo, connect, type Server } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { BALANCED_IDLE_MS, isLoopback, listen, loadTls } from '@tacet/runtime/net';
import {
  followCertificates,
  LISTENER_RELOADS,
  type Reloadable,
  refuseRestart,
  restartKeys,
} from '@tacet/runtime/reload';
import { parseSettings } from '@tacet/runtime/settings';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { oneAtATime } from '@tacet/shared/steps';
import { linkClosed } from '../destination/destination.ts';
import { type Lifecycle, lifecycleOf } from '../lifecycle.ts';
import { type SidecarOptions, type SidecarSettings, servedAgents, sidecarSchema } from '../serving/index.ts';
import { type GatewayStatus, JsonSession } from '../session/index.ts';
import { SESSION_RELOADS } from '../session/reload.ts';
import { type AgentSettings, firstAddress, warnOnce } from '../settings.ts';
import type { GrpcPorts } from './grpc.ts';
import { SidecarMcp } from './mcp.ts';
import { tellsUsers } from './peer.ts';
import { routes } from './routes.ts';

export type { SidecarOptions };

export interface Sidecar extends Lifecycle {
  /** Its base URL, with no slash at the end. It holds a secret if the sidecar had to make one up. */
  readonly url: string;
  /** With `grpcPort`, the port of each agent by its name. The agent at the root is under `''`. */
  readonly grpcPorts: Readonly<Record<string, number>>;
  status(): Promise<GatewayStatus[]>;
  /**
   * Takes new settings, whole, and reads their files again. Open calls and running lanes go on untouched. If anything is
   * wrong, or a change needs a restart, it rejects and the earlier settings stay.
   */
  reload(options: SidecarOptions): Promise<void>;
}

const RELOADS: Reloadable<SidecarSettings> = {
  ...SESSION_RELOADS,
  ...LISTENER_RELOADS,
  address: 'always',
  agents: 'always',
  // Without one, a socket has another mode and a URL may have a secret of its own.
  secret: 'if set',
  publicUrl: 'always',
  allowHosts: 'always',
  allowOrigins: 'always',
  legacyCard: 'always',
  keepAliveMs: 'always',
};

const addressesOf = (agents: ReadonlyMap<string, AgentSettings>): Map<string, string> =>
  new Map([...agents].map(([prefix, agent]) => [prefix, firstAddress(agent)]));

/** How long the errors of calls that were cut short get to reach their callers. */
const FAREWELL_MS = 250;

export async function startSidecar(options: SidecarOptions): Promise<Sidecar> {
  let settings = parseSettings(sidecarSchema, options);
  const agents = servedAgents(settings);
  const addresses = addressesOf(agents);

  // The port is taken first, so that a busy one is found before any link shows itself to an observer.
  let tls = loadTls(settings);
  const server = tls ? createTlsServer(tls) : createServer();
  server.keepAliveTimeout = BALANCED_IDLE_MS;
  const listening = startListening(server, settings);
  let grpc: GrpcPorts | undefined;
  const bound: Promise<void> = listening.then(async (http) => {
    if (settings.grpcPort === undefined) return;
    const { listenForGrpc } = await import('./grpc.ts');
    grpc = await listenForGrpc(settings, http, addresses, async (address) => (await opening).agent(address));
  });
  const opening = bound.then(() => JsonSession.open([...agents.values()], settings, { outlastsOutage: true }));
  const mcp = new SidecarMcp(opening, warnOnce(settings.onWarning));
  mcp.offer(addresses);
  let ready = opening.then(async (session) =>
    routes(session, { ...settings, secret: (await listening).secret }, addresses, mcp, grpc?.ports),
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
  const http = await listening;
  const show = (next: typeof tls): boolean => {
    if (!next || isDeepStrictEqual(next, tls)) return false;
    tls = next;
    if (server instanceof TlsServer) server.setSecureContext(next);
    grpc?.setTls(next);
    return true;
  };
  const following = followCertificates(
    { files: () => [settings.tlsCert, settings.tlsKey], renew: () => show(loadTls(settings)), shown: () => tls?.cert },
    { info() {}, error: (message) => warnOnce(settings.onWarning)(message) },
  );
  let closing = false;
  const inTurn = oneAtATime();
  async function reload(changed: SidecarOptions): Promise<void> {
    if (closing) throw linkClosed();
    const next = parseSettings(sidecarSchema, changed);
    const served = servedAgents(next);
    const samePorts = !grpc || isDeepStrictEqual([...served.keys()], [...agents.keys()]);
    refuseRestart([
      ...restartKeys(settings, next, RELOADS),
      ...(samePorts ? [] : ['the list of agents with gRPC ports']),
    ]);
    const nextTls = loadTls(next);
    await session.reload([...served.values()], next);
    const secret = next.secret ?? http.secret;
    ready = Promise.resolve(routes(session, { ...next, secret }, addressesOf(served), mcp, grpc?.ports));
    mcp.offer(addressesOf(served));
    grpc?.configure(next, secret, addressesOf(served));
    settings = next;
    show(nextTls);
    following.lookAgain();
  }

  const gone = Promise.all([new Promise((resolve) => server.once('close', resolve)), grpc?.closed]);
  const lifecycle = lifecycleOf({
    before: () => {
      closing = true;
      following.close();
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
    url: http.url,
    grpcPorts: Object.fromEntries(grpcPorts),
    status: () => session.status(),
    reload: (changed) => inTurn(() => reload(changed)),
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
