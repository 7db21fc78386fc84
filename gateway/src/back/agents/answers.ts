import { readBody } from '@tacet/runtime/net';
import {
  type Dialect,
  FieldError,
  isObject,
  isSettled,
  isStreaming,
  type Json,
  pickHeaders,
  REPLY_HEADERS,
  REPLY_LIMITS,
  readJson,
  readResult,
  readSse,
  SSE_TYPE,
  visitEvent,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { hasCode, TacetError } from '@tacet/shared/errors';
import { mediaTypeOf } from '@tacet/shared/http';
import { joinInSteps } from '@tacet/shared/steps';
import type { AgentAnswer, AgentCall } from './adapter.ts';
import { badResponse, refusalOf, UnreadableAnswer } from './faults.ts';
import type { AgentResponse } from './request.ts';

/** Names under which servers send events that only keep a stream alive or announce its end. */
const SIGNALS = /^(ping|heartbeat|keep[-_]?alive|open|connected|done|end|close)$/i;
const BLANK_LINE = Buffer.from('\n\n');

/** Reads what an agent answered to one call, in any dialect, into 1.0. */
export class AnswerReader {
  readonly #agent: string;
  readonly #dialect: Dialect;
  readonly #call: AgentCall;
  readonly #response: AgentResponse;

  constructor(agent: string, dialect: Dialect, call: AgentCall, response: AgentResponse) {
    this.#agent = agent;
    this.#dialect = dialect;
    this.#call = call;
    this.#response = response;
  }

  async read(): Promise<AgentAnswer> {
    const { status, headers: all } = this.#response;
    const headers = replyHeaders(this.#response);
    if (isStreaming(this.#call.method) && status < 300 && mediaTypeOf(all['content-type']) === SSE_TYPE) {
      return { headers, events: this.#events() };
    }
    const bytes = await readWhole(this.#agent, this.#metered(), REPLY_LIMITS.bytes);
    const empty = bytes.length === 0 && this.#call.method === 'DeleteTaskPushNotificationConfig';
    return { headers, result: empty && status < 300 ? null : this.#resultIn(await this.#parsed(bytes), status >= 300) };
  }

  /**
   * A2A streams have no end marker, so the end is believed only if HTTP's framing vouches for it or the task has
   * settled. An answer without chunks or a length ends in the same way whether it is whole or cut.
   */
  async *#events(): AsyncGenerator<Json, void> {
    const { headers, body } = this.#response;
    const framed = 'transfer-encoding' in headers || 'content-length' in headers;
    let whole = false;
    let ended = false;
    // The official clients take a last event that no blank line follows. One that is cut short is not JSON.
    async function* closed(): AsyncGenerator<Uint8Array, void> {
      yield* body;
      ended = true;
      yield BLANK_LINE;
    }
    try {
      for await (const { type, data } of readSse(closed(), REPLY_LIMITS.bytes, this.#call.reserve)) {
        const document = await this.#parsed(data);
        if (data === '[DONE]' || (SIGNALS.test(type) && !holdsAnswer(document))) continue;
        if (ended && document === undefined) throw this.#cutShort('stopped within an event');
        const event = this.#resultIn(document, type === 'error');
        whole = framed || settles(event);
        yield event;
      }
    } catch (error) {
      throw blame(this.#agent, error);
    }
    if (!whole) throw this.#cutShort('ended its stream early');
  }

  /** Nothing if it is not JSON, which the caller is told with the status and without a word of the body. */
  #parsed(source: Uint8Array | string): Promise<Json | undefined> {
    return readJson(source, REPLY_LIMITS).catch((error) => {
      if (!(error instanceof TacetError) || error.code === 'INVALID_JSON') return undefined;
      throw new TacetError(
        'AGENT_BAD_RESPONSE',
        `The agent "${this.#agent}" sent JSON that the gateway refuses. ${error.message}`,
      );
    });
  }

  #resultIn(document: Json | undefined, failed: boolean): Json {
    const envelope = isObject(document) ? document : {};
    if (failed || document === undefined || envelope.error != null) {
      throw refusalOf(this.#agent, this.#response.status, replyHeaders(this.#response), document, this.#dialect);
    }
    // The .NET SDK's 0.3 routes answer in JSON-RPC's envelope, and Go leaves a null result out of it.
    const wrapped = envelope.jsonrpc !== undefined || envelope.result !== undefined;
    if (!wrapped && this.#dialect.startsWith('jsonrpc')) {
      throw badResponse(this.#agent, 'answered with something that is not JSON-RPC');
    }
    try {
      return readResult(this.#dialect, this.#call.method, wrapped ? (envelope.result ?? null) : document);
    } catch (error) {
      throw error instanceof FieldError ? new UnreadableAnswer(this.#agent, error) : error;
    }
  }

  async *#metered(): AsyncGenerator<Uint8Array, void> {
    const { headers, body } = this.#response;
    const expected = Math.min(Number(headers['content-length']) || 0, REPLY_LIMITS.bytes);
    let bytes = 0;
    for await (const chunk of body) {
      bytes += chunk.length;
      await this.#call.reserve(bytes, expected);
      yield chunk;
    }
  }

  #cutShort(how: string): TacetError {
    return new TacetError('AGENT_DISCONNECTED', `The agent "${this.#agent}" ${how}. Get the task to see.`);
  }
}

export function readWhole(agent: string, body: AsyncIterable<Uint8Array>, limit: number): Promise<Uint8Array> {
  return readBody(body, limit, joinInSteps).catch((error) => {
    throw blame(agent, error);
  });
}

export function replyHeaders(response: AgentResponse): Fields {
  return pickHeaders(Object.entries(response.headers), REPLY_HEADERS);
}

function blame(agent: string, error: unknown): unknown {
  const tooLarge = hasCode(error, 'TOO_LARGE');
  return tooLarge ? badResponse(agent, 'sent more in one piece than the gateway takes') : error;
}

function holdsAnswer(document: Json | undefined): boolean {
  if (!isObject(document)) return false;
  return document.error != null || Object.values(document).some((member) => isObject(member) || Array.isArray(member));
}

function settles(event: Json): boolean {
  let settled = isObject(event) && isObject(event.message);
  visitEvent(event, (node) => {
    settled ||= isObject(node.status) && isSettled(node.status.state);
  });
  return settled;
}
