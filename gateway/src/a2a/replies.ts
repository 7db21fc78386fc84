import type { Logger } from '@tacet/runtime/log';
import {
  encodeJson,
  encodeSse,
  errorResponse,
  type Json,
  RpcError,
  type RpcFailure,
  type RpcId,
  resultResponse,
  SSE_TYPE,
  stringifyJson,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';
import type { Agent } from '../agents/agent.ts';
import { Refusal, statusOf } from '../agents/faults.ts';
import { type Seat, SMALL_BYTES } from '../agents/room.ts';
import type { Reply } from '../calls/service.ts';

export function jsonReply(body: Reply['body'], headers: Fields = [], status = 200): Reply {
  return { status, headers: [['content-type', 'application/json'], ...headers], body };
}

/** Writes the answers to one request, under its id and with no internal address in any error. */
export class Responder {
  id: RpcId = null;
  agent: Agent | undefined;
  /** Left when the answer has gone to the caller. */
  seat: Seat | undefined;
  readonly #logger: Logger;

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  result(result: Json, headers: Fields): Reply {
    const body = encodeJson(resultResponse(this.id, result));
    if (body.length > SMALL_BYTES) return jsonReply(this.#seated(body), this.#clean(headers));
    this.seat?.leave();
    return jsonReply(body, this.#clean(headers));
  }

  stream(events: AsyncIterable<Json>, headers: Fields): Reply {
    return { status: 200, headers: [['content-type', SSE_TYPE], ...this.#clean(headers)], body: this.#encode(events) };
  }

  error(error: unknown): Reply {
    this.seat?.leave();
    const headers = error instanceof Refusal ? this.#clean(error.headers) : [];
    return jsonReply(encodeJson(this.#failure(error)), headers, statusOf(error));
  }

  // The failure is the stream's last event, so it follows all that the agent did send and says why.
  async *#encode(events: AsyncIterable<Json>): AsyncGenerator<Uint8Array, void> {
    try {
      for await (const event of events) yield* this.#seated(encodeSse(stringifyJson(resultResponse(this.id, event))));
    } catch (error) {
      yield encodeSse(stringifyJson(this.#failure(error)), 'error');
    } finally {
      this.seat?.leave();
    }
  }

  // A body is asked for its next piece once the caller has taken most of the last.
  async *#seated(piece: Uint8Array): AsyncGenerator<Uint8Array, void> {
    this.seat?.holding(piece.length);
    try {
      yield piece;
    } finally {
      this.seat?.leave();
    }
  }

  #failure(error: unknown): RpcFailure {
    const agent = this.agent?.name;
    if (error instanceof TacetError) this.#logger.debug({ agent, code: error.code }, 'A call failed.');
    // An unforeseen error's message may quote content, so only where it arose is logged.
    else if (!(error instanceof RpcError))
      this.#logger.error({ agent, at: framesOf(error) }, 'A call failed unexpectedly.');
    const response = errorResponse(this.id, error);
    // A guard's refusal may carry a signed record, which no edit would leave valid.
    if (error instanceof RpcError && !(error instanceof Refusal)) return response;
    return { ...response, error: this.agent?.addresses.withholdAny(response.error) ?? response.error };
  }

  #clean(headers: Fields): Fields {
    const addresses = this.agent?.addresses;
    return headers.map(([name, value]) => [
      name,
      name === 'www-authenticate' && addresses ? addresses.withholdAny(value) : value,
    ]);
  }
}

function framesOf(error: unknown): string[] {
  if (!(error instanceof Error)) return [];
  return [error.name, ...(error.stack?.slice(String(error).length).trim().split(/\n\s*/) ?? [])];
}
