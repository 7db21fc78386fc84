/** The sidecar's gRPC ports. A gRPC address has no path, so each agent has a port of its own. */
import {
  constants,
  createSecureServer,
  createServer,
  type Http2SecureServer,
  type Http2Session,
  type IncomingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import type { AddressInfo, Socket } from 'node:net';
import { GRPC_ENCODINGS, GRPC_TYPE, isGrpc, readMessages, writeMessage } from '@tacet/runtime/grpc';
import { listen, loadTls } from '@tacet/runtime/net';
import {
  A2A_METHODS,
  type A2AMethod,
  a2aError,
  errorObject,
  FieldError,
  isObject,
  isStreaming,
  type Json,
  type JsonObject,
  REQUEST_LIMITS,
} from '@tacet/shared/a2a';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { decodeMessage, encodeMessage, RPCS, SERVICE_PATH, STATUS, writeStatus } from '@tacet/shared/grpc';
import { Limits } from '@tacet/shared/http';
import type { CallOptions, PrivateAgent } from '../calls/agent.ts';
import type { SidecarSettings } from '../serving/index.ts';
import { localCard } from './card.ts';
import { checkCaller, checkOrigin, knownTo } from './guard.ts';
import { tellsUsers } from './peer.ts';

/** In megabytes. Each stream whose caller is slow holds a piece of its answer, and Node's 10 would refuse the 160th. */
const SESSION_MEMORY = 256;
/** On one connection. It is above the calls that a gateway may have open, so that a caller is refused and not kept waiting. */
const MAX_STREAMS = 1024;
/** The units of `grpc-timeout`. */
const UNIT_MS: Readonly<Record<string, number>> = { H: 3_600_000, M: 60_000, S: 1000, m: 1, u: 1e-3, n: 1e-6 };
const MAX_TIMER_MS = 2 ** 31 - 1;
/** How long a caller who has its status may go on sending. */
const LINGER_MS = 1000;

interface GrpcTarget {
  readonly agent: PrivateAgent;
  /** Gives a card the URLs under which this caller reaches the sidecar. */
  localise(card: JsonObject): JsonObject;
}

export interface GrpcPorts {
  /** Each agent's port, by the path under which it is served over HTTP. */
  readonly ports: ReadonlyMap<string, number>;
  /** Resolves when the ports and their connections have closed. */
  readonly closed: Promise<unknown>;
  /** For a reload. The agents' paths must be the same. */
  configure(settings: SidecarSettings, secret: string | undefined, addresses: ReadonlyMap<string, string>): void;
  setTls(tls: { cert: string; key: string }): void;
  /** Takes no more calls, and lets the open ones end. */
  close(): void;
  destroy(): void;
}

/** Listens on `grpcPort` and the ports after it, the root's agent first, or on any free ones if that is 0. */
export async function listenForGrpc(
  settings: SidecarSettings,
  http: { readonly url: string; readonly secret: string | undefined },
  addresses: ReadonlyMap<string, string>,
  agentAt: (address: string) => Promise<PrivateAgent>,
): Promise<GrpcPorts> {
  const { host, grpcPort = 0 } = settings;
  let current = { ...settings, secret: http.secret, known: knownTo(settings), addresses };
  const tls = loadTls(settings);
  const ports = new Map<string, number>();
  const options = { maxSessionMemory: SESSION_MEMORY, settings: { maxConcurrentStreams: MAX_STREAMS } };
  const served = [...addresses]
    .sort(([a], [b]) => Number(b === '') - Number(a === ''))
    .map(([prefix]) => ({
      prefix,
      server: tls ? createSecureServer({ ...options, ...tls }) : createServer(options),
    }));
  const [sockets, sessions] = [new Set<Socket>(), new Set<Http2Session>()];
  const listening: GrpcPorts = {
    ports,
    closed: Promise.all(served.map(({ server }) => new Promise((resolve) => server.once('close', resolve)))),
    configure(next, secret, nextAddresses): void {
      current = { ...next, secret, known: knownTo(next), addresses: nextAddresses };
    },
    setTls(next): void {
      for (const { server } of served) (server as Http2SecureServer).setSecureContext(next);
    },
    close(): void {
      for (const { server } of served) server.close();
      for (const session of sessions) session.close();
    },
    destroy(): void {
      listening.close();
      for (const each of [...sessions, ...sockets]) each.destroy();
    },
  };

  try {
    for (const [index, { prefix, server }] of served.entries()) {
      server.on('connection', (socket: Socket) => sockets.add(socket.once('close', () => sockets.delete(socket))));
      server.on('session', (session: Http2Session) => {
        sessions.add(session.once('close', () => sessions.delete(session)));
        const { socket } = session;
        session.on('stream', (stream: ServerHttp2Stream, fields: IncomingHttpHeaders) => {
          const headers = { ...fields, host: fields[':authority'] ?? fields.host };
          serveCall(stream, headers, async () => {
            const { known, secret, publicUrl, binding } = current;
            checkOrigin(headers, known);
            await checkCaller({ headers, socket }, '', { secret });
            const reached = Object.assign(new URL(http.url), { hostname: new URL(`http://${headers.host}`).hostname });
            const base = (publicUrl ?? reached.origin).replace(/\/+$/, '') + prefix;
            return {
              agent: await agentAt(current.addresses.get(prefix) ?? ''),
              localise: (card) => localCard(card, base, binding, ports.get(prefix)),
            };
          }).catch(() => stream.destroy());
        });
      });
      const { port } = await listen(server, { host, port: grpcPort && grpcPort + index }, '--grpc-port');
      ports.set(prefix, port);
      if (http.secret === undefined && !(await tellsUsers(server.address() as AddressInfo))) {
        throw new TacetError(
          'CONFIG_ERROR',
          'This system cannot tell which user calls, so --grpc-port needs --secret-file.',
        );
      }
    }
  } catch (error) {
    listening.destroy();
    throw error;
  }
  return listening;
}

async function serveCall(
  stream: ServerHttp2Stream,
  headers: IncomingHttpHeaders,
  admit: () => Promise<GrpcTarget>,
): Promise<void> {
  const responder = new GrpcResponder(stream);
  if (headers[':method'] !== 'POST' || !isGrpc(headers['content-type'])) return responder.refuse();
  try {
    responder.endAfter(timeoutOf(headers));
    const { agent, localise } = await admit();
    const method = methodOf(headers);
    const params = await paramsOf(stream, method);
    responder.signal.throwIfAborted();
    const options: CallOptions = {
      headers: Object.entries(headers).map(([name, value]) => [name, String(value)]),
      signal: responder.signal,
      onHead: responder.adopt,
    };
    if (isStreaming(method)) {
      for await (const event of agent.stream(method, params, options)) await responder.write(method, event);
    } else {
      const result = await agent.call(method, params, options);
      const isCard = method === 'GetExtendedAgentCard' && isObject(result);
      await responder.write(method, isCard ? localise(result) : result);
    }
    responder.end({ 'grpc-status': '0' });
  } catch (error) {
    responder.end(await writeStatus(errorObject(error), responder.httpStatus));
  }
}

function methodOf(headers: IncomingHttpHeaders): A2AMethod {
  const method = A2A_METHODS.find((name) => SERVICE_PATH + name === headers[':path']);
  if (!method) throw a2aError('METHOD_NOT_FOUND', `Method not found. This port serves A2A 1.0 under ${SERVICE_PATH}.`);
  // The service's name already says 1.0, so a call need not.
  if (!/^(1\.0(\.\d+)?)?$/.test(`${headers['a2a-version'] ?? ''}`.trim())) {
    throw a2aError('VERSION_NOT_SUPPORTED', 'This A2A version is not supported over gRPC. Supported versions: 1.0.');
  }
  if (!GRPC_ENCODINGS.includes(`${headers['grpc-encoding'] ?? 'identity'}`)) {
    throw a2aError('METHOD_NOT_FOUND', `That compression is not served. Use one of ${GRPC_ENCODINGS.join(', ')}.`);
  }
  return method;
}

/** In milliseconds. A caller's library usually cancels at its deadline too, but gRPC leaves that to the server. */
function timeoutOf({ 'grpc-timeout': given }: IncomingHttpHeaders): number {
  if (given === undefined) return Number.POSITIVE_INFINITY;
  // gRPC allows eight digits, but some libraries write more.
  const [, count, unit = ''] = /^(\d{1,19})([HMSmun])$/.exec(`${given}`) ?? [];
  if (!count) throw a2aError('INVALID_REQUEST', 'grpc-timeout must be a number and a unit, such as 30S.');
  return Number(count) * (UNIT_MS[unit] as number);
}

async function paramsOf(stream: ServerHttp2Stream, method: A2AMethod): Promise<JsonObject> {
  const messages: Uint8Array[] = [];
  try {
    // The stream must outlive a refusal, to carry it.
    for await (const message of readMessages(stream.iterator({ destroyOnReturn: false }), Limits.requestBytes)) {
      if (messages.push(message) > 1) break;
    }
    const [only, second] = messages;
    if (!only || second) throw a2aError('INVALID_REQUEST', 'Send one message in each call.');
    return await decodeMessage(RPCS[method][0], only, 'params', REQUEST_LIMITS);
  } catch (error) {
    if (error instanceof FieldError) throw a2aError('INVALID_PARAMS', `Invalid params: ${error.message}.`);
    throw hasCode(error, 'MALFORMED') ? a2aError('INVALID_REQUEST', messageOf(error)) : error;
  }
}

/** One answer to a local caller: its metadata, any number of messages, and a status. */
class GrpcResponder {
  /** Aborts when the caller leaves, its deadline passes, or it has its answer. */
  readonly signal: AbortSignal;
  httpStatus = 200;
  readonly #stream: ServerHttp2Stream;
  readonly #left = new AbortController();
  #ended = false;
  #isWriting = false;
  #timer: NodeJS.Timeout | undefined;
  readonly #head = { ':status': 200, 'content-type': GRPC_TYPE, 'grpc-accept-encoding': GRPC_ENCODINGS.join() };

  constructor(stream: ServerHttp2Stream) {
    this.signal = this.#left.signal;
    this.#stream = stream;
    for (const event of ['aborted', 'error', 'close']) stream.on(event, () => this.#left.abort());
    stream.once('close', () => clearTimeout(this.#timer));
  }

  endAfter(ms: number): void {
    if (ms > MAX_TIMER_MS) return;
    this.#timer = setTimeout(() => {
      // No status can follow half a message, or reach a caller who does not read.
      if (this.#isWriting) this.#stream.close(constants.NGHTTP2_CANCEL);
      this.end({ 'grpc-status': `${STATUS.DEADLINE_EXCEEDED}`, 'grpc-message': 'The deadline has passed.' });
    }, ms);
  }

  readonly adopt: CallOptions['onHead'] = (status, fields) => {
    this.httpStatus = status;
    Object.assign(this.#head, Object.fromEntries(fields));
  };

  /** Holds the agent back while the caller is slow. */
  async write(method: A2AMethod, result: Json): Promise<void> {
    const message = await encodeMessage(RPCS[method][1], result ?? {}, 'result', Limits.replyBytes).catch((error) => {
      throw a2aError('INVALID_AGENT_RESPONSE', `The call ran, but gRPC cannot carry its answer: ${messageOf(error)}`);
    });
    this.signal.throwIfAborted();
    if (!this.#stream.headersSent) this.#stream.respond(this.#head, { waitForTrailers: true });
    this.#isWriting = true;
    await writeMessage(this.#stream, message, this.signal);
    this.#isWriting = false;
  }

  end(trailers: Record<string, string>): void {
    const stream = this.#stream;
    if (this.#ended || stream.closed || stream.destroyed) return;
    this.#ended = true;
    this.#left.abort();
    clearTimeout(this.#timer);
    if (stream.headersSent) return void stream.once('wantTrailers', () => stream.sendTrailers(trailers)).end();
    stream.respond({ ...this.#head, ...trailers }, { endStream: true });
    // The request may not have ended, and a caller who was refused must not hold the stream (RFC 9113 §8.1).
    stream.resume();
    this.#timer = setTimeout(() => stream.close(), LINGER_MS);
  }

  /** For a request that is not gRPC. */
  refuse(): void {
    if (!this.#stream.closed && !this.#stream.destroyed) this.#stream.respond({ ':status': 415 }, { endStream: true });
  }
}
