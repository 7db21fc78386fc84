import { once } from 'node:events';
import { type ClientHttp2Session, connect, constants, type IncomingHttpHeaders } from 'node:http2';
import { GRPC_ENCODINGS, GRPC_TYPE, writeMessage } from '@tacet/runtime/grpc';
import { trustFor } from '@tacet/runtime/net';
import { AgentRequest, type AgentResponse } from './request.ts';
import type { RequestSettings } from './upstream.ts';

// The times that undici keeps for the other dialects.
const CONNECT_MS = 10_000;
const IDLE_MS = 4000;
const TCP_KEEP_ALIVE_MS = 60_000;

export interface GrpcResponse extends AgentResponse {
  /** Filled by the time the body has ended. */
  readonly trailers: IncomingHttpHeaders;
}

/**
 * HTTP/2 to one agent, with one call on a connection at a time. Servers limit the streams of a connection, so on a
 * shared one a few long subscriptions would keep every other caller waiting.
 * gRPC's own library is not used: it repeats calls by itself, cannot say whether one was sent, and takes in a whole
 * message before the byte budget could hold it back.
 */
export class GrpcUpstream {
  readonly agent: string;
  readonly #options: RequestSettings;
  readonly #open = new Set<ClientHttp2Session>();
  readonly #idle = new Map<ClientHttp2Session, { origin: string; timer: NodeJS.Timeout }>();
  #closed = false;

  constructor(agent: string, options: RequestSettings) {
    this.agent = agent;
    this.#options = options;
  }

  /** Sends one message, once. */
  async send(
    url: URL,
    metadata: Record<string, string>,
    message: Uint8Array,
    signal: AbortSignal,
  ): Promise<GrpcResponse> {
    const request = new AgentRequest(this.agent, this.#options.deadlineMs, signal);
    const trailers: IncomingHttpHeaders = {};
    const headers = {
      ...metadata,
      ...this.#options.headers,
      ':method': 'POST',
      ':path': url.pathname,
      'content-type': GRPC_TYPE,
      'grpc-accept-encoding': GRPC_ENCODINGS.join(),
      te: 'trailers',
    };
    this.#connection(url.origin)
      .then((session) => {
        const release = (): void => this.#release(session, url.origin);
        if (request.isOver) release();
        else exchange(session, headers, message, request, trailers, release);
      })
      .catch((error) => request.onNotSent(error));
    return { ...(await request.response), trailers };
  }

  close(): void {
    this.#closed = true;
    for (const session of this.#open) session.destroy();
  }

  /** Resolves once the peer has spoken HTTP/2, so that whatever fails before that did not run. */
  async #connection(origin: string): Promise<ClientHttp2Session> {
    if (this.#closed) throw Object.assign(new Error(), { code: 'CLOSED' });
    for (const [session, idle] of this.#idle) {
      if (idle.origin !== origin || session.closed || session.destroyed) continue;
      this.#forget(session);
      return session;
    }
    const session = connect(origin, { ...trustFor(origin, { ca: this.#options.ca }), settings: { enablePush: false } });
    const closed = new AbortController();
    this.#open.add(session);
    // Each fault also ends the connection's stream, or the wait below.
    session.on('error', () => {});
    session.once('connect', (_, socket) => socket.setKeepAlive(true, TCP_KEEP_ALIVE_MS));
    session.once('close', () => {
      this.#open.delete(session);
      this.#forget(session);
      closed.abort();
    });
    const timer = setTimeout(() => session.destroy(Object.assign(new Error(), { code: 'ETIMEDOUT' })), CONNECT_MS);
    await once(session, 'remoteSettings', { signal: closed.signal }).finally(() => clearTimeout(timer));
    return session;
  }

  #release(session: ClientHttp2Session, origin: string): void {
    if (this.#open.has(session))
      this.#idle.set(session, { origin, timer: setTimeout(() => session.destroy(), IDLE_MS) });
  }

  #forget(session: ClientHttp2Session): void {
    clearTimeout(this.#idle.get(session)?.timer);
    this.#idle.delete(session);
  }
}

/** Reports one stream to `request`, as undici would. */
function exchange(
  session: ClientHttp2Session,
  headers: Record<string, string>,
  message: Uint8Array,
  request: AgentRequest,
  trailers: IncomingHttpHeaders,
  release: () => void,
): void {
  const over = new AbortController();
  let stream: ReturnType<ClientHttp2Session['request']>;
  try {
    stream = session.request(headers, { signal: over.signal });
  } catch (error) {
    session.destroy();
    throw error;
  }
  const flow = {
    get paused(): boolean {
      return stream.isPaused();
    },
    pause: () => void stream.pause(),
    resume: () => void stream.resume(),
    abort: () => over.abort(),
  };
  let answered = false;
  const take = (chunk: Buffer): void => request.onResponseData(flow, chunk);
  const settle = (error: Error = Object.assign(new Error(), { code: 'no gRPC status' })): void => {
    // A stream that breaks while it is held back would keep its unread bytes, and with them perhaps a task's id.
    stream.off('data', take);
    for (let chunk = stream.read(); chunk !== null; chunk = stream.read()) take(chunk);
    // RFC 9113 §8.7: the server has not acted on a stream that it refuses.
    if (stream.rstCode === constants.NGHTTP2_REFUSED_STREAM && !answered) request.onNotSent(error);
    else if ('grpc-status' in trailers) request.onResponseEnd();
    else request.onResponseError(flow, error);
    if (!stream.writableFinished || !stream.readableEnded) over.abort();
  };

  request.onRequestStart(flow);
  stream.on('response', (head, flags) => {
    answered = true;
    if (flags & constants.NGHTTP2_FLAG_END_STREAM) Object.assign(trailers, head);
    request.onResponseStart(flow, head[':status'] ?? 0, head);
  });
  stream.on('trailers', (fields) => Object.assign(trailers, fields));
  stream.on('data', take);
  stream.on('end', settle).on('error', settle);
  stream.on('close', () => {
    settle();
    over.abort();
    // A call that did not end by itself may have met a dead connection.
    if ('grpc-status' in trailers) release();
    else session.destroy();
  });
  writeMessage(stream, message, over.signal).then(
    () => stream.end(),
    () => over.abort(),
  );
}
