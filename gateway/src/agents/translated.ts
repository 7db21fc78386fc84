import {
  a2aError,
  type Dialect,
  encodeJson,
  encodeSse,
  isStreaming,
  type Json,
  RpcError,
  SSE_TYPE,
  stringifyJson,
} from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import type { AgentResponse } from './exchange.ts';
import { badResponse } from './faults.ts';
import { callStreaming, callUnary, transportFor } from './sdk.ts';
import { type AgentCall, type Answer, isEventStream, replyHeaders, type Upstream } from './upstream.ts';

/** Calls an agent in another dialect. The official SDK translates, and the gateway does the HTTP and reads the errors. */
export async function callTranslated(
  upstream: Upstream,
  endpoint: URL,
  dialect: Exclude<Dialect, 'jsonrpc-1.0'>,
  call: AgentCall,
): Promise<Answer> {
  const { method, params } = call;
  if (method === 'ListTasks' && dialect !== 'rest-1.0') {
    throw a2aError('UNSUPPORTED_OPERATION', 'This agent speaks A2A 0.3, which cannot list tasks.');
  }
  checkPathSegments(call, dialect);
  const bridge = new FetchBridge(upstream, dialect, call);
  const transport = await transportFor(dialect, endpoint, bridge.fetch);
  try {
    if (!isStreaming(method)) {
      const result = await callUnary(transport, method, params);
      return { headers: replyHeaders(bridge.response), result };
    }
    // The SDK sends nothing until it is asked for an event, and the agent's headers must precede the events.
    const events = callStreaming(transport, method, params);
    const first = events.next();
    await Promise.race([bridge.answered, first]);
    const { response } = bridge;
    return { headers: replyHeaders(response), events: upstream.whole(response, bridge.rest(first, events)) };
  } catch (error) {
    throw bridge.explain(error);
  }
}

/** In these places a server or proxy that decodes and resolves paths would find another task, or another agent. */
function checkPathSegments({ params }: AgentCall, dialect: Dialect): void {
  if (!dialect.startsWith('rest')) return;
  for (const name of ['tenant', 'taskId', 'id']) {
    const value = params[name];
    if (typeof value === 'string' && /^\.\.?(;|$)|[/\\]/.test(value)) {
      throw a2aError('INVALID_PARAMS', `Invalid params: for this agent, params.${name} must be one path segment.`);
    }
  }
}

/** Stands in for `fetch`, and shows the SDK only whole results: it drops error details and takes a cut stream as ended. */
class FetchBridge {
  readonly answered: Promise<void>;
  readonly #upstream: Upstream;
  readonly #headers: Record<string, string>;
  readonly #dialect: Dialect;
  readonly #call: AgentCall;
  #onAnswer!: () => void;
  #response: AgentResponse | undefined;
  #failure: unknown;

  constructor(upstream: Upstream, dialect: Dialect, call: AgentCall) {
    this.answered = new Promise((resolve) => {
      this.#onAnswer = resolve;
    });
    this.#upstream = upstream;
    this.#dialect = dialect;
    this.#call = call;
    const version = dialect.endsWith('0.3') ? '0.3' : '1.0';
    const rename = (name: string): string => (version === '0.3' && name === 'a2a-extensions' ? `x-${name}` : name);
    const headers = call.headers.map(([name, value]) => [rename(name), value]);
    this.#headers = { ...Object.fromEntries(headers), 'a2a-version': version };
  }

  get response(): AgentResponse {
    if (!this.#response) throw new Error('The agent has not answered yet.');
    return this.#response;
  }

  readonly fetch: typeof fetch = async (url, init = {}) => {
    const response = await this.#upstream.send(new URL(String(url)), {
      method: init.method ?? 'GET',
      headers: { ...Object.fromEntries(new Headers(init.headers)), ...this.#headers },
      body: init.body as string | undefined,
      signal: this.#call.signal,
    });
    this.#response = response;
    if (isStreaming(this.#call.method) && isEventStream(response)) {
      this.#onAnswer();
      return new Response(this.#reframe(response), { headers: { 'content-type': SSE_TYPE } });
    }
    const document = await this.#upstream.json(response, this.#call.reserve, this.#dialect);
    return document === undefined ? new Response(null, { status: 204 }) : new Response(encodeJson(document));
  };

  async *rest(first: Promise<IteratorResult<Json>>, events: AsyncGenerator<Json>): AsyncGenerator<Json, void> {
    try {
      const { done, value } = await first;
      if (!done) yield value;
      yield* events;
    } catch (error) {
      throw this.explain(error);
    } finally {
      this.#response?.cancel();
      await events.return(undefined);
    }
    if (this.#failure) throw this.#failure;
  }

  /** The SDK's own messages quote bodies and URLs, so none is passed on. */
  explain(error: unknown): unknown {
    if (error instanceof RpcError || error instanceof TacetError) return error;
    if (!this.#response) return a2aError('INVALID_PARAMS', "The request cannot be put in this agent's dialect of A2A.");
    return badResponse(this.#upstream.agent, 'sent an answer that cannot be translated, or an event over 4 MiB');
  }

  // A web stream that fails drops what it holds, so this one closes and `rest` throws after the last whole event.
  #reframe(response: AgentResponse): ReadableStream<Uint8Array> {
    const events = this.#upstream.events(response, this.#call.reserve);
    return new ReadableStream({
      pull: async (controller): Promise<void> => {
        const next = await events.next().catch((error) => {
          this.#failure = error;
        });
        if (!next || next.done) controller.close();
        else controller.enqueue(encodeSse(stringifyJson(next.value)));
      },
    });
  }
}
