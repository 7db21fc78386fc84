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
  writeJson,
} from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { MAY_HAVE_RUN, outcomeUnknown } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Reply } from '../../service.ts';
import type { Agent } from '../agents/agent.ts';
import { AgentRefusal, statusOf } from '../agents/faults.ts';
import type { AgentTelemetry } from '../agents/telemetry.ts';

export function jsonReply(body: Reply['body'], headers: Fields = [], status = 200): Reply {
  return { status, headers: [['content-type', 'application/json'], ...headers], body };
}

/** Writes the answers to one request, under its id and with no internal address in any error. */
export class Responder {
  id: RpcId = null;
  agent: Agent | undefined;
  /** Set from the moment at which the agent may have the request. */
  forwarded = false;
  readonly #logger: Logger;
  /** Unset once the call has been counted. */
  #telemetry: AgentTelemetry | undefined;

  constructor(logger: Logger, telemetry?: AgentTelemetry) {
    this.#logger = logger;
    this.#telemetry = telemetry;
  }

  async result(result: Json, headers: Fields): Promise<Reply> {
    const reply = jsonReply(await writeJson(resultResponse(this.id, result)), this.#clean(headers));
    this.#count();
    return reply;
  }

  stream(events: AsyncIterable<Json>, headers: Fields): Reply {
    return { status: 200, headers: [['content-type', SSE_TYPE], ...this.#clean(headers)], body: this.#encode(events) };
  }

  error(error: unknown): Reply {
    const headers = error instanceof AgentRefusal ? this.#clean(error.headers) : [];
    return jsonReply(encodeJson(this.#failure(error)), headers, statusOf(error));
  }

  // The failure is the stream's last event, so it follows all that the agent did send and says why.
  async *#encode(events: AsyncIterable<Json>): AsyncGenerator<Uint8Array, void> {
    try {
      for await (const event of events) yield encodeSse(await writeJson(resultResponse(this.id, event)));
      this.#count();
    } catch (error) {
      yield encodeSse(encodeJson(this.#failure(error)), 'error');
    } finally {
      if (this.#telemetry) this.#count(new TacetError('ABORTED', 'The caller left the stream.'));
    }
  }

  #count(error?: unknown): void {
    this.#telemetry?.ended(this.agent, error);
    this.#telemetry = undefined;
  }

  #failure(error: unknown): RpcFailure {
    this.#count(error);
    const agent = this.agent?.name;
    if (error instanceof TacetError) this.#logger.debug({ agent, code: error.code }, 'A call failed.');
    // An unforeseen error's message may quote content, so only where it arose is logged.
    else if (!(error instanceof RpcError))
      this.#logger.error({ agent, at: framesOf(error) }, 'A call failed unexpectedly.');
    const response = errorResponse(this.id, this.forwarded ? afterForwarding(error) : error);
    // A guard's refusal may carry a signed record, which no edit would leave valid.
    if (error instanceof RpcError && !(error instanceof AgentRefusal)) return response;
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

/** Once the agent may have the request, no fault of the gateway's may pass for one that kept the call from running. */
function afterForwarding(error: unknown): unknown {
  if (error instanceof RpcError) return error;
  if (!(error instanceof TacetError)) return outcomeUnknown('The call failed inside the gateway.');
  if (error.code === 'AGENT_BAD_RESPONSE') return TacetError.passOn(error.code, `${error.message} ${MAY_HAVE_RUN}`);
  // An abort, and the other faults of an agent, say for themselves how far the request got.
  return error.code === 'ABORTED' || error.code.startsWith('AGENT_') ? error : outcomeUnknown(error);
}

function framesOf(error: unknown): string[] {
  if (!(error instanceof Error)) return [];
  return [error.name, ...(error.stack?.slice(String(error).length).trim().split(/\n\s*/) ?? [])];
}
