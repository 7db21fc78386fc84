import { isObject, type Json, type JsonObject } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { A2AMethod } from '@tacet/shared/call';
import type { Asking, PrivateAgent } from '../calls/agent.ts';
import { localCard } from './card.ts';
import type { Responder } from './responder.ts';

/** One local request on its way to an agent, in whichever dialect it came. */
export class Exchange {
  readonly responder: Responder;
  readonly asking: Asking;
  /** Why the call failed. The SDK's handlers drop an error's details, so their answers are written from this. */
  fault: unknown;
  readonly #agent: PrivateAgent;
  readonly #site: { readonly base: string; readonly binding: string };

  constructor(
    agent: PrivateAgent,
    site: { readonly base: string; readonly binding: string },
    request: { readonly headers: Fields; readonly legacy: boolean },
    responder: Responder,
  ) {
    this.#agent = agent;
    this.#site = site;
    this.responder = responder;
    const spelled = (name: string): string => (request.legacy && name === 'a2a-extensions' ? `x-${name}` : name);
    this.asking = {
      ...request,
      signal: responder.signal,
      onHead: (status, headers) =>
        responder.adopt(
          status,
          headers.map(([name, value]) => [spelled(name), value]),
        ),
    };
  }

  async call(method: A2AMethod, params: JsonObject): Promise<Json> {
    const result = await this.#agent.call(method, params, this.asking);
    return method === 'GetExtendedAgentCard' && isObject(result)
      ? localCard(result, this.#site.base, this.#site.binding)
      : result;
  }

  async *stream(method: A2AMethod, params: JsonObject): AsyncGenerator<Json> {
    this.responder.expectStream();
    for await (const event of this.#agent.stream(method, params, this.asking)) {
      yield event;
      await this.responder.drained();
    }
  }
}
