import { hash, timingSafeEqual } from 'node:crypto';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createTlsServer, Server as TlsServer } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { getRequestListener } from '@hono/node-server';
import { WebSocketsOnly } from '@tacet/runtime/net';
import { GATEWAY_PATH, Limits, MediaType, mediaTypeOf } from '@tacet/shared/http';
import { Hono } from 'hono';
import { Cells } from './cells.ts';
import type { FrameSender } from './crossing.ts';
import type { Keys } from './keys.ts';
import type { EdgeAccess, EdgeContext, EdgeSettings } from './protocol.ts';
import { type Outer, OuterRefusal, respond } from './refusals.ts';
import { serveChunked } from './streams.ts';
import { Trunks } from './trunk.ts';

const MAX_CONNECTIONS = 16_384;
const KEYS_WAIT_MS = 8000;
const SERVER_OPTIONS = {
  IncomingMessage: WebSocketsOnly,
  headersTimeout: 10_000,
  requestTimeout: 60_000,
  connectionsCheckingInterval: 2000,
};

const secretHashesOf = ({ relaySecrets }: EdgeAccess): Buffer[] =>
  relaySecrets.map((secret) => hash('sha256', `Bearer ${secret}`, 'buffer'));

/** The gateway's listener. Cells take the raw request and response; the rest goes through hono. */
export class EdgeServer {
  readonly http: Server;
  readonly cells: Cells;
  readonly #context: EdgeContext;
  readonly #trunks: Trunks;
  #access: EdgeAccess;
  #secretHashes: Buffer[];
  /** The authority that was in force when each connection showed its certificate. */
  readonly #vouchedBy = new WeakMap<object, string | undefined>();
  #draining = false;

  constructor(context: EdgeContext, access: EdgeSettings, frames: FrameSender) {
    const { tls, relayCa } = access;
    this.#access = access;
    this.#context = context;
    this.cells = new Cells(context, frames);
    this.#trunks = new Trunks(this.cells);
    this.#secretHashes = secretHashesOf(access);
    const pages = getRequestListener(keyPages(context.keys).fetch);
    const clientCertificate = relayCa ? { ca: relayCa, requestCert: true, rejectUnauthorized: true } : {};
    this.http = tls
      ? createTlsServer({ ...SERVER_OPTIONS, ...tls, ...clientCertificate, handshakeTimeout: 10_000 })
      : createServer(SERVER_OPTIONS);
    this.http.maxConnections = MAX_CONNECTIONS;
    this.http.keepAliveTimeout = access.idleMs;
    this.http.on('secureConnection', (socket) => this.#vouchedBy.set(socket, this.#access.relayCa));
    this.http.on('request', (request, response) => {
      if (this.#draining || this.#outdated(request)) response.shouldKeepAlive = false;
      if (!this.#fromRelay(request))
        respond(response.setHeader('www-authenticate', 'Bearer'), OuterRefusal.unauthorized);
      else if (request.method === 'POST' && request.url === GATEWAY_PATH) this.#post(request, response);
      else void pages(request, response);
    });
    this.http.on('upgrade', (request, socket, head) => {
      socket.on('error', () => socket.destroy());
      const allowed =
        request.url === GATEWAY_PATH && !this.#draining && !this.#outdated(request) && this.#fromRelay(request);
      if (allowed && this.#trunks.upgrade(request, socket, head)) return;
      socket.end(
        `HTTP/1.1 ${this.#draining ? '503 Service Unavailable' : '403 Forbidden'}\r\nconnection: close\r\n\r\n`,
        () => socket.destroy(),
      );
    });
  }

  /** Open connections stay, but for those that the new settings might not have let in. They finish what they hold. */
  setAccess(access: EdgeAccess): void {
    const { tls, relayCa } = access;
    if (this.http instanceof TlsServer) this.http.setSecureContext({ ...tls, ca: relayCa });
    this.#access = access;
    this.#secretHashes = secretHashesOf(access);
    this.#trunks.dismiss((request) => this.#outdated(request) || !this.#fromRelay(request));
  }

  drain(): void {
    this.#draining = true;
    this.#trunks.drain();
  }

  #fromRelay({ headers }: IncomingMessage): boolean {
    if (this.#secretHashes.length === 0) return true;
    const shown = hash('sha256', headers.authorization ?? '', 'buffer');
    return this.#secretHashes.some((known) => timingSafeEqual(known, shown));
  }

  #outdated({ socket }: IncomingMessage): boolean {
    return this.#vouchedBy.get(socket) !== this.#access.relayCa;
  }

  #post(request: IncomingMessage, response: ServerResponse): void {
    const context = this.#context;
    const type = mediaTypeOf(request.headers['content-type']);
    const limit =
      context.minProfile === 'bare' || type !== MediaType.request ? Limits.outerRequestBytes : Limits.cellBytes;
    const gone = (): AbortSignal => {
      const left = new AbortController();
      response.once('close', () => response.writableFinished || left.abort());
      return left.signal;
    };
    if (type !== MediaType.request && type !== MediaType.chunkedRequest) respond(response, OuterRefusal.mediaType);
    else if (Number(request.headers['content-length']) > limit) respond(response, OuterRefusal.tooLarge);
    else if (type === MediaType.request) {
      this.#read(request, response, limit, (body) => this.cells.serve(body, (outer) => respond(response, outer), gone));
    } else if (context.minProfile === 'cover') respond(response, OuterRefusal.runs);
    else serveChunked(context, request, response, gone()).catch(() => response.destroy());
  }

  #read(request: IncomingMessage, response: ServerResponse, limit: number, then: (body: Buffer) => void): void {
    const { reading } = this.#context;
    const parts: Buffer[] = [];
    let length = 0;
    request.on('data', (part: Buffer) => {
      if (response.headersSent) return;
      length += part.length;
      reading.hold(request, length);
      // Cells are never crowded out by large requests.
      if (length > limit) respond(response, OuterRefusal.tooLarge);
      else if (length > Limits.cellBytes && !reading.fits(request, length)) respond(response, OuterRefusal.overloaded);
      else parts.push(part);
    });
    request.on('end', () => response.headersSent || then(Buffer.concat(parts.splice(0), length)));
    request.on('close', () => reading.hold(request, 0));
  }
}

/** A GET returns the directory, or the plain key list to a client that asks for it (RFC 9540 §6). */
function keyPages(keys: Keys): Hono {
  const refuse = ({ status, body }: Outer, headers = {}): Response =>
    new Response(body, { status, headers: { 'content-type': MediaType.problem, ...headers } });
  return new Hono()
    .get(GATEWAY_PATH, async (context) => {
      // After a retirement the new keys take a moment to make, and each client asks only once.
      for (let waited = 0; waited < KEYS_WAIT_MS && !keys.published(); waited += 50) await sleep(50);
      const published = keys.published();
      if (!published) return refuse(OuterRefusal.noKeys);
      const plain = context.req.header('accept')?.toLowerCase().includes(MediaType.keys);
      return new Response(plain ? published.keyList : published.directory, {
        headers: {
          'content-type': plain ? MediaType.keys : MediaType.directory,
          'cache-control': `max-age=${published.maxAge}`,
          vary: 'accept',
        },
      });
    })
    .all(GATEWAY_PATH, () => refuse(OuterRefusal.method, { allow: 'GET, HEAD, POST' }))
    .notFound(() => refuse(OuterRefusal.notFound));
}
