import { once } from 'node:events';
import type { Transform } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import { trustFor } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import { type Dispatcher, Pool } from 'undici';
import { badResponse } from './faults.ts';
import { AgentRequest, type AgentResponse } from './request.ts';

const MAX_REDIRECTS = 5;

const DECODERS = new Map<string, () => Transform>([
  ['gzip', createUnzip],
  ['x-gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
]);

interface UpstreamRequest {
  readonly method: string;
  readonly headers: Record<string, string>;
  readonly body?: Uint8Array;
  readonly signal?: AbortSignal;
  readonly deadlineMs?: number;
}

/** What the operator sets for every request to an agent. */
export interface RequestSettings {
  readonly headers: Record<string, string>;
  readonly ca: string | undefined;
  readonly deadlineMs: number;
}

interface UpstreamOptions extends RequestSettings {
  /** The only places that this object will ever connect to. */
  readonly origins: readonly string[];
}

/** HTTP/1.1 to one agent, for its card and for every dialect but gRPC. */
export class HttpUpstream {
  readonly agent: string;
  /** Whether the agent has answered as ASP.NET Core's server does. */
  isDotNet = false;
  readonly #options: UpstreamOptions;
  readonly #pools: Map<string, Pool>;

  constructor(agent: string, options: UpstreamOptions) {
    this.agent = agent;
    this.#options = options;
    // A call may be silent for hours, so only the deadline ends it.
    const poolFor = (origin: string): Pool =>
      new Pool(origin, { headersTimeout: 0, bodyTimeout: 0, connect: trustFor(origin, { ca: options.ca }) });
    this.#pools = new Map([...new Set(options.origins)].map((origin) => [origin, poolFor(origin)]));
  }

  /** Follows redirects within the origin, and undoes any content coding. */
  async send(url: URL, request: UpstreamRequest): Promise<AgentResponse> {
    for (let target = url, hops = 0; ; hops++) {
      const response = await this.#dispatch(target, request);
      this.isDotNet ||= response.headers.server === 'Kestrel';
      const next = hops < MAX_REDIRECTS ? redirectOf(target, request.method, response) : undefined;
      if (!next) return this.#decoded(response);
      response.cancel();
      target = next;
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#pools.values()].map((pool) => pool.destroy()));
  }

  #dispatch(url: URL, request: UpstreamRequest): Promise<AgentResponse> {
    const pool = this.#pools.get(url.origin);
    if (!pool) throw new Error('A request was addressed to an origin that is not configured.');
    const sent = new AgentRequest(this.agent, request.deadlineMs ?? this.#options.deadlineMs, request.signal);
    pool.dispatch(
      {
        method: request.method as Dispatcher.HttpMethod,
        path: url.pathname + url.search,
        headers: { ...request.headers, ...this.#options.headers },
        body: request.body,
        idempotent: false,
      },
      sent,
    );
    return sent.response;
  }

  // A request without Accept-Encoding allows any coding (RFC 9110 §12.5.3), and some proxies take it at its word.
  #decoded(response: AgentResponse): AgentResponse {
    const create = DECODERS.get(`${response.headers['content-encoding']}`.toLowerCase());
    return create ? { ...response, body: this.#inflate(response, create()) } : response;
  }

  /** Feeds the decoder no faster than its output is taken, so that the limits count inflated bytes as they come. */
  async *#inflate(response: AgentResponse, decoder: Transform): AsyncGenerator<Uint8Array, void> {
    let broken: unknown;
    const feed = async (): Promise<void> => {
      for await (const chunk of response.body) if (!decoder.write(chunk)) await once(decoder, 'drain');
    };
    void feed()
      .catch((error) => {
        broken = error;
      })
      .then(() => decoder.end());
    try {
      yield* decoder;
    } catch {
      broken = broken instanceof TacetError ? broken : badResponse(this.agent, 'sent a body that does not decompress');
    } finally {
      response.cancel();
    }
    if (broken) throw broken;
  }
}

/** Only 307 and 308 say that a request did not run and is to be sent as it is (RFC 9110 §15.4). A GET is safe after any. */
function redirectOf(from: URL, method: string, { status, headers: { location } }: AgentResponse): URL | undefined {
  const repeatable = status === 307 || status === 308 || (method === 'GET' && status >= 301 && status <= 303);
  if (!repeatable || typeof location !== 'string' || !URL.canParse(location, from.href)) return undefined;
  const to = new URL(location, from);
  // Behind a proxy that ends TLS, a server writes `http:` for itself. The connection stays the configured one.
  const own = to.origin === from.origin || (to.protocol === 'http:' && to.host === from.host);
  return own ? new URL(from.origin + to.pathname + to.search) : undefined;
}
