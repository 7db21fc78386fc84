import { readBody } from '@tacet/runtime/net';
import {
  type Dialect,
  isObject,
  isSettled,
  type Json,
  type JsonObject,
  parseJson,
  pickHeaders,
  REPLY_HEADERS,
  REPLY_LIMITS,
  readSse,
  SSE_TYPE,
  visitEvent,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { A2AMethod } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { mediaTypeOf } from '@tacet/shared/http';
import { type Dispatcher, Pool } from 'undici';
import type { Reserve } from '../calls/service.ts';
import { type AgentResponse, Exchange } from './exchange.ts';
import { badResponse, refusalOf } from './faults.ts';

/** A request that has been checked, in 1.0 JSON-RPC's terms. */
export interface AgentCall {
  readonly method: A2AMethod;
  readonly params: JsonObject;
  readonly headers: Fields;
  readonly signal: AbortSignal;
  readonly reserve: Reserve;
}

/** An agent's answer in 1.0 ProtoJSON. Its errors are thrown. */
export type Answer = { readonly headers: Fields } & (
  | { readonly result: Json }
  | { readonly events: AsyncIterable<Json> }
);

interface UpstreamRequest {
  readonly method: string;
  readonly headers: Record<string, string>;
  readonly body?: string;
  readonly signal?: AbortSignal;
  readonly deadlineMs?: number;
}

interface UpstreamOptions {
  /** The only places that this object will ever connect to. */
  readonly origins: readonly string[];
  readonly headers: Record<string, string>;
  readonly ca: string | undefined;
  readonly deadlineMs: number;
}

/** HTTP to one agent, whatever its dialect. */
export class Upstream {
  readonly agent: string;
  readonly #options: UpstreamOptions;
  readonly #pools: Map<string, Pool>;

  constructor(agent: string, options: UpstreamOptions) {
    this.agent = agent;
    this.#options = options;
    // A call may be silent for hours, so only the deadline ends it.
    const settings = { headersTimeout: 0, bodyTimeout: 0, connect: { ca: options.ca } };
    this.#pools = new Map([...new Set(options.origins)].map((origin) => [origin, new Pool(origin, settings)]));
  }

  send(url: URL, request: UpstreamRequest): Promise<AgentResponse> {
    const pool = this.#pools.get(url.origin);
    if (!pool) throw new Error('A request was addressed to an origin that is not configured.');
    const exchange = new Exchange(this.agent, request.deadlineMs ?? this.#options.deadlineMs, request.signal);
    pool.dispatch(
      {
        method: request.method as Dispatcher.HttpMethod,
        path: url.pathname + url.search,
        headers: { ...request.headers, ...this.#options.headers },
        body: request.body,
        idempotent: false,
      },
      exchange,
    );
    return exchange.response;
  }

  /** The JSON of a successful answer, or nothing if it is empty. Throws what the caller is to see of any other. */
  async json(response: AgentResponse, reserve: Reserve, dialect?: Dialect): Promise<Json | undefined> {
    const bytes = await this.bytes(metered(response, reserve), REPLY_LIMITS.bytes);
    if (response.status < 300 && bytes.length === 0) return undefined;
    return this.#document(response, bytes, response.status >= 300, dialect);
  }

  bytes(body: AsyncIterable<Uint8Array>, limit: number): Promise<Uint8Array> {
    return readBody(body, limit).catch((error) => {
      throw this.#blame(error);
    });
  }

  /** The JSON of each event of a stream. An error event is thrown. */
  async *events(response: AgentResponse, reserve: Reserve): AsyncGenerator<Json, void> {
    try {
      for await (const { type, data } of readSse(response.body, REPLY_LIMITS.bytes, reserve)) {
        if (type === 'message' || type === 'error') yield this.#document(response, data, type === 'error');
      }
    } catch (error) {
      throw this.#blame(error);
    }
  }

  /**
   * A2A streams have no end marker, so the end is believed only if HTTP's framing vouches for it or the task has
   * settled. An answer without chunks or a length ends in the same way whether it is whole or cut.
   */
  async *whole(response: AgentResponse, events: AsyncIterable<Json>): AsyncGenerator<Json, void> {
    const framed = 'transfer-encoding' in response.headers || 'content-length' in response.headers;
    let ended = false;
    for await (const event of events) {
      ended = framed || settles(event);
      yield event;
    }
    if (!ended) {
      throw new TacetError(
        'AGENT_DISCONNECTED',
        `The agent "${this.agent}" ended its stream early. Get the task to see.`,
      );
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#pools.values()].map((pool) => pool.destroy()));
  }

  #document(response: AgentResponse, source: Uint8Array | string, failed: boolean, dialect?: Dialect): Json {
    let document: Json | undefined;
    try {
      document = parseJson(source, REPLY_LIMITS);
    } catch {
      // Told below, with the status, and without a word of the body.
    }
    if (failed || document === undefined || (isObject(document) && document.error != null)) {
      throw refusalOf(this.agent, response.status, replyHeaders(response), document, dialect);
    }
    return document;
  }

  #blame(error: unknown): unknown {
    const code = error instanceof TacetError ? error.code : undefined;
    if (code === 'TOO_LARGE') return badResponse(this.agent, 'sent more in one piece than the gateway takes');
    if (code !== 'STREAM_BROKEN') return error;
    return new TacetError(
      'AGENT_DISCONNECTED',
      `The agent "${this.agent}" stopped within an event. Get the task to see.`,
    );
  }
}

export function isEventStream(response: AgentResponse): boolean {
  return response.status === 200 && mediaTypeOf(response.headers['content-type']) === SSE_TYPE;
}

export function replyHeaders(response: AgentResponse): Fields {
  return pickHeaders(Object.entries(response.headers), REPLY_HEADERS);
}

async function* metered({ headers, body }: AgentResponse, reserve: Reserve): AsyncGenerator<Uint8Array, void> {
  const expected = Math.min(Number(headers['content-length']) || 0, REPLY_LIMITS.bytes);
  let bytes = 0;
  for await (const chunk of body) {
    bytes += chunk.length;
    await reserve(bytes, expected);
    yield chunk;
  }
}

function settles(event: Json): boolean {
  let settled = isObject(event) && isObject(event.message);
  visitEvent(event, (node) => {
    settled ||= isObject(node.status) && isSettled(node.status.state);
  });
  return settled;
}
