import type { JsonObject } from '@tacet/shared/a2a';
import type { CallOptions, PrivateAgent } from '../calls/agent.ts';
import { privateInterfaces, withInterfaces } from '../calls/card.ts';

export const CARD_MAX_AGE_S = 300;

const DIALECTS_SERVED = ['1.0', '0.3'].flatMap((protocolVersion) =>
  ['JSONRPC', 'HTTP+JSON'].map((protocolBinding) => ({ protocolBinding, protocolVersion })),
);

/** Keeps an agent's card for a while, since each fetch costs a token. */
export class CardCache {
  readonly #agent: PrivateAgent;
  #held: { card: JsonObject; fetchedAt: number } | undefined;

  constructor(agent: PrivateAgent) {
    this.#agent = agent;
  }

  async get(callOptions: CallOptions): Promise<{ card: JsonObject; fetchedAt: number }> {
    // Headers may change the card, and what one caller's credential fetched is not for the next.
    const personal = this.#agent.allowed(callOptions).length > 0;
    if (!personal && this.#held && Date.now() - this.#held.fetchedAt < CARD_MAX_AGE_S * 1000) return this.#held;
    const fresh = { card: await this.#agent.card(callOptions), fetchedAt: Date.now() };
    if (!personal) this.#held = fresh;
    return fresh;
  }
}

/** The card with every interface at the sidecar. gRPC, if it is served, is on the base URL's host. */
export function localCard(card: JsonObject, base: string, binding: string, grpcPort?: number): JsonObject {
  const tenant = privateInterfaces(card, binding)[0]?.tenant;
  const served = DIALECTS_SERVED.map((dialect) => ({
    url: dialect.protocolBinding === 'JSONRPC' ? `${base}/` : base,
    ...dialect,
  }));
  if (grpcPort) {
    served.push({ url: `${new URL(base).hostname}:${grpcPort}`, protocolBinding: 'GRPC', protocolVersion: '1.0' });
  }
  return withInterfaces(card, tenant ? served.map((entry) => ({ ...entry, tenant })) : served);
}
