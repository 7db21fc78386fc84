import { hash } from 'node:crypto';
import { on, once } from 'node:events';
import type { SecureContext } from 'node:tls';
import { checkUrl, connectOption, connectThrough, proxyFor, readBody, trustFor } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import {
  CELLS_FIELD,
  CELLS_PROTOCOL,
  KEYS_WAIT_FIELD,
  Limits,
  MediaType,
  mediaTypeOf,
  TUNNEL_PROTOCOL,
} from '@tacet/shared/http';
import { TRUNK_REPLY_HEADER } from '@tacet/shared/trunk';
import { Pool } from 'undici';
import type { WebSocket } from 'ws';
import { explainError, explainResponse, type OuterFailure } from './outer-errors.ts';
import { CELL_MS, type OnReply, RelaySocket } from './relay-socket.ts';

const CONNECT_MS = 5000;
/** Gateways send something on a run every 10 s. */
const RUN_SILENCE_MS = 30_000;
const PROBLEM_BYTES = 16 * 1024;
/** Exchanges in flight. Past this the relay is not keeping up, and a cell is dropped rather than queued. */
const MAX_IN_FLIGHT = 1024;
const FAILURES_TO_MOVE = 3;
/** The longest message that a relay takes, and twice the longest that it sends. */
const MESSAGE_BYTES = { up: 64 * 1024, down: 2 * 1024 * 1024 };

const CELL_HEADERS = ['content-type', MediaType.request];
const RUN_HEADERS = ['content-type', MediaType.chunkedRequest, 'incremental', '?1'];

export interface RelayClientOptions {
  /** Relay URLs that lead to one gateway, best first. */
  readonly relays: readonly string[];
  /** PEM certificates to trust for the relay, in place of the system's. */
  readonly ca?: string;
  readonly insecureHttp?: boolean;
}

export interface SignedDirectory {
  readonly signed: string;
  /** How long the relay says that calls under these keys must still wait, if it knows. */
  readonly waitMs: number | undefined;
}

/** The connections to one relay, through the environment's proxy if it names one. Every request of a kind has the same headers, and nothing is ever retried here. */
export class RelayClient {
  readonly url: URL;
  readonly #secureContext: SecureContext | undefined;
  readonly #poolOptions: Pool.Options;
  readonly #socket: RelaySocket;
  readonly #closing = new Set<Pool>();
  #pool: Pool;
  /** Assumed until the relay serves a directory, whose headers say whether it offers one. */
  #offersSocket = true;
  readonly #path: string;
  #inFlight = 0;
  /** The last directory, if this relay is one that compares hashes. The hash is ours, so it cannot be made into a name. */
  #known: { signed: string; tag: string } | undefined;

  constructor(url: string, { ca, insecureHttp }: Omit<RelayClientOptions, 'relays'>, what = 'The relay URL') {
    this.url = checkUrl(url, what, insecureHttp);
    this.#path = this.url.pathname + this.url.search;
    // One for all connections: making it parses the authorities, which would delay a cell.
    this.#secureContext = trustFor(this.url, { ca }).secureContext;
    this.#poolOptions = {
      connect: connectOption(this.url, { timeout: CONNECT_MS, secureContext: this.#secureContext }),
      keepAliveTimeout: 30_000,
      headersTimeout: CELL_MS,
      bodyTimeout: CELL_MS,
    };
    this.#pool = new Pool(this.url.origin, this.#poolOptions);
    this.#socket = new RelaySocket(this.url.href, (signal) =>
      this.#openWebSocket(CELLS_PROTOCOL, TRUNK_REPLY_HEADER + Limits.cellBytes, signal),
    );
  }

  /** Sends one cell, over the WebSocket if one is open, and calls back once with the encapsulated reply or the fault. */
  cell(body: Uint8Array, done: OnReply): void {
    if (this.#inFlight >= MAX_IN_FLIGHT) {
      done(new TacetError('OVERLOADED', `The relay ${this.url} is not keeping up.`));
      return;
    }
    this.#inFlight++;
    const finish = (reply: Uint8Array | TacetError): void => {
      this.#inFlight--;
      done(reply);
    };
    const sent = this.#offersSocket && !this.#pool.destroyed && this.#socket.send(body, finish);
    if (!sent) this.#post(body, finish);
  }

  #post(body: Uint8Array, finish: OnReply): void {
    const parts: Buffer[] = [];
    let length = 0;
    let head: Omit<OuterFailure, 'body'> = { status: 0, headers: {} };
    const explain = (): TacetError => explainResponse(this.url.href, { ...head, body: Buffer.concat(parts) });
    const sealed = (): boolean =>
      head.status === 200 && mediaTypeOf(head.headers['content-type']) === MediaType.response;
    this.#pool.dispatch(
      { path: this.#path, method: 'POST', headers: CELL_HEADERS, body },
      {
        onRequestStart: () => {},
        onResponseStart: (_, status, headers) => {
          head = { status, headers };
        },
        onResponseData: (controller, part) => {
          length += part.length;
          if (length <= Limits.cellBytes) parts.push(part);
          else controller.abort(sealed() ? new TacetError('TOO_LARGE', 'It is longer than any cell.') : explain());
        },
        onResponseEnd: () => finish(sealed() ? Buffer.concat(parts, length) : explain()),
        onResponseError: (_, error) => finish(explainError(this.url.href, error)),
      },
    );
  }

  /** Posts one chunked request, and yields the bytes of its response. */
  async *run(body: Uint8Array, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const timeouts = { headersTimeout: RUN_SILENCE_MS, bodyTimeout: RUN_SILENCE_MS };
    const response = await this.#pool.request({
      path: this.#path,
      method: 'POST',
      headers: RUN_HEADERS,
      body,
      signal,
      ...timeouts,
    });
    const { statusCode: status, headers } = response;
    if (status === 200 && mediaTypeOf(headers['content-type']) === MediaType.chunkedResponse)
      return yield* response.body;
    const problem = await readBody(response.body, PROBLEM_BYTES).catch(() => Buffer.alloc(0));
    const fault = explainResponse(this.url.href, { status, headers, body: problem });
    if (status !== 415) throw fault;
    throw TacetError.passOn(fault.code, `${fault.message} If it cannot pass chunked OHTTP on, use --no-runs.`);
  }

  /** The signed directory, unchecked. A static copy of it may be served as any type but HTML. */
  async directory(): Promise<SignedDirectory> {
    const known = this.#known;
    try {
      const response = await this.#pool.request({
        path: this.#path,
        method: 'GET',
        headers: ['accept', MediaType.directory, ...(known ? ['if-none-match', known.tag] : [])],
      });
      const { statusCode: status, headers } = response;
      const body = await readBody(response.body, Limits.directoryBytes);
      const wait = String(headers[KEYS_WAIT_FIELD]);
      const waitMs = /^\d{1,9}$/.test(wait) ? Number(wait) : undefined;
      if (status === 200 || status === 304) this.#offersSocket = headers[CELLS_FIELD] === CELLS_PROTOCOL;
      if (status === 304 && known) return { signed: known.signed, waitMs };
      if (status === 200 && mediaTypeOf(headers['content-type']) !== 'text/html') {
        const signed = new TextDecoder().decode(body);
        this.#known = waitMs === undefined ? undefined : { signed, tag: `"${hash('sha256', body, 'base64url')}"` };
        return { signed, waitMs };
      }
      const fault = explainResponse(this.url.href, { status, headers, body });
      if (![403, 405, 501].includes(status)) throw fault;
      throw TacetError.passOn(
        fault.code,
        `${fault.message} If it forwards only POST, supply the directory with --directory.`,
      );
    } catch (error) {
      throw explainError(this.url.href, error);
    }
  }

  /** One chunked exchange over a WebSocket to the relay. Yields the bytes of the response. */
  async *tunnel(body: Uint8Array, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const socket = await this.#openWebSocket(TUNNEL_PROTOCOL, MESSAGE_BYTES.down, signal);
    const silence = setTimeout(() => socket.terminate(), RUN_SILENCE_MS);
    const closed = new Promise<number>((resolve) => socket.on('close', resolve));
    try {
      socket.resume();
      for (let at = 0; at < body.length; at += MESSAGE_BYTES.up) socket.send(body.subarray(at, at + MESSAGE_BYTES.up));
      socket.send(Buffer.alloc(0));
      for await (const [message] of on(socket, 'message', { signal, close: ['close'] })) {
        silence.refresh();
        yield message;
      }
      const code = await closed;
      if (code > 4000)
        throw explainResponse(this.url.href, { status: code - 4000, headers: {}, body: Buffer.alloc(0) });
      if (code !== 1000) throw new TacetError('RELAY_UNREACHABLE', `The tunnel through ${this.url} was cut.`);
    } finally {
      clearTimeout(silence);
      socket.terminate();
    }
  }

  /** Closes every connection, once a request under way on it has ended. The next use opens new ones. */
  disconnect(): void {
    if (this.#pool.destroyed) return;
    this.#socket.disconnect();
    const pool = this.#pool;
    this.#pool = new Pool(this.url.origin, this.#poolOptions);
    this.#closing.add(pool);
    pool.close(() => this.#closing.delete(pool));
  }

  async destroy(): Promise<void> {
    this.#socket.disconnect();
    await Promise.all([this.#pool, ...this.#closing].map((pool) => pool.destroy()));
  }

  /** Resolves to an open socket that is paused, so that nothing arrives before the caller listens. */
  async #openWebSocket(protocol: string, maxPayload: number, signal: AbortSignal): Promise<WebSocket> {
    const { WebSocket } = await import('ws');
    signal.throwIfAborted();
    const proxy = proxyFor(this.url);
    const proxied = proxy && (await connectThrough(proxy, this.url, this.#secureContext));
    const socket = new WebSocket(this.url, protocol, {
      ...(proxied ? { createConnection: () => proxied } : { secureContext: this.#secureContext }),
      handshakeTimeout: CELL_MS,
      maxPayload,
      perMessageDeflate: false,
    });
    socket.on('error', () => {}).once('open', () => socket.pause());
    try {
      await once(socket, 'open', { signal });
      return socket;
    } catch (error) {
      socket.terminate();
      proxied?.destroy();
      throw error;
    }
  }
}

/**
 * The relays that lead to one gateway. It moves on after exchanges that failed on the outside, cover included,
 * and knows nothing of what they held.
 */
export class Relays {
  readonly #relays: readonly RelayClient[];
  #index = 0;
  #failures = 0;

  constructor(options: RelayClientOptions) {
    this.#relays = options.relays.map((url) => new RelayClient(url, options));
  }

  get current(): RelayClient {
    return this.#relays[this.#index] as RelayClient;
  }

  report(relay: RelayClient, fault: TacetError | undefined): void {
    if (relay !== this.current) return;
    this.#failures = fault ? this.#failures + 1 : 0;
    if (this.#failures >= FAILURES_TO_MOVE) this.#moveOn();
  }

  /** Tries each relay once, starting with the current one, and rejects with the first fault. */
  async first<T>(attempt: (relay: RelayClient) => Promise<T>): Promise<T> {
    const faults: unknown[] = [];
    while (faults.length < this.#relays.length) {
      try {
        return await attempt(this.current);
      } catch (error) {
        faults.push(error);
        this.#moveOn();
      }
    }
    throw faults[0];
  }

  /** For a lane that goes to sleep. */
  disconnect(): void {
    for (const relay of this.#relays) relay.disconnect();
  }

  async destroy(): Promise<void> {
    await Promise.all(this.#relays.map((relay) => relay.destroy()));
  }

  #moveOn(): void {
    this.#index = (this.#index + 1) % this.#relays.length;
    this.#failures = 0;
  }
}
