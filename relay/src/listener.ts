import { createServer, type IncomingMessage, type RequestListener, type Server } from 'node:http';
import { createSecureServer, type Http2SecureServer, type ServerHttp2Session } from 'node:http2';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { listen, WebSocketsOnly } from '@tacet/runtime/net';
import type { RelayPlan } from './plan.ts';
import { readProxyHeader } from './proxy-protocol.ts';

const UPLOAD_MS = 60 * 60_000;
const STREAMS_PER_SESSION = 256;

export interface Handlers {
  readonly request: RequestListener;
  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void;
  /** Whether this peer starts with a PROXY header. */
  sendsHeader(socket: Socket): boolean;
  /** Such a peer started with something else. */
  badHeader(): void;
  admit(socket: Socket, header?: { readonly source: string | undefined }): boolean;
}

/** The clients' port: HTTP/1.1, and with TLS also HTTP/2. */
export class RelayListener {
  readonly #server: Server | Http2SecureServer;
  readonly #sockets = new Set<Socket>();
  readonly #sessions = new Set<ServerHttp2Session>();
  #plan: RelayPlan;

  constructor(plan: RelayPlan, handlers: Handlers) {
    const server = plan.tls ? this.#secureServer(plan) : createServer({ IncomingMessage: WebSocketsOnly });
    this.#server = server;
    this.#plan = plan;
    Object.assign(server, { requestTimeout: UPLOAD_MS, connectionsCheckingInterval: 1000 });
    this.configure(plan);
    server.on('request', handlers.request).on('upgrade', handlers.upgrade);
    // Node's own listener starts TLS or HTTP, which must wait for a PROXY header.
    const [serve] = server.listeners('connection') as [(socket: Socket) => void];
    server.off('connection', serve);
    const admit = (socket: Socket, header?: Parameters<Handlers['admit']>[1]): void => {
      if (!handlers.admit(socket, header)) socket.destroy();
      else serve.call(server, socket);
      // TLS takes what is unread by itself.
      if (header && !plan.tls) socket.resume();
    };
    server.on('connection', (socket: Socket) => {
      // Counted here because `maxConnections` on a cluster worker hands the connection back, to queue.
      if (this.#sockets.size >= this.#plan.maxConnections) {
        socket.destroy();
        return;
      }
      this.#sockets.add(socket);
      socket.once('close', () => this.#sockets.delete(socket));
      if (handlers.sendsHeader(socket))
        readProxyHeader(socket, this.#plan.readTimeoutMs, (header) => admit(socket, header), handlers.badHeader);
      else admit(socket);
    });
  }

  configure(plan: RelayPlan): void {
    this.#plan = plan;
    Object.assign(this.#server, { headersTimeout: plan.readTimeoutMs, keepAliveTimeout: plan.idleTimeoutMs });
    if (plan.tls && 'setSecureContext' in this.#server) this.#server.setSecureContext(plan.tls);
  }

  /** Resolves to the origin. */
  async listen(plan: RelayPlan): Promise<string> {
    return (await listen(this.#server, plan)).url;
  }

  /** Takes no new connection, closes the idle ones and asks HTTP/2 clients to leave. */
  stopAccepting(): void {
    if (this.#server.listening) this.#server.close();
    for (const session of this.#sessions) session.close();
  }

  /** Whether some response has yet to reach the kernel. */
  get flushing(): boolean {
    return [...this.#sockets].some((socket) => socket.writableLength > 0) || this.#sessions.size > 0;
  }

  close(): void {
    this.stopAccepting();
    for (const socket of this.#sockets) socket.destroy();
  }

  #secureServer(plan: RelayPlan): Http2SecureServer {
    const server = createSecureServer({
      ...plan.tls,
      allowHTTP1: true,
      Http1IncomingMessage: WebSocketsOnly,
      noDelay: true,
      handshakeTimeout: plan.readTimeoutMs,
      settings: { maxConcurrentStreams: STREAMS_PER_SESSION, maxHeaderListSize: 16 * 1024 },
    });
    return server.on('session', (session) => {
      this.#sessions.add(session);
      session.setTimeout(this.#plan.idleTimeoutMs, () => session.close());
      session.once('close', () => this.#sessions.delete(session));
    });
  }
}
