import { createHash } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { AgentCard } from '@a2a-js/sdk';
import { LegacyJsonRpcTransportHandler } from '@a2a-js/sdk/compat/v0_3/server';
import { type A2ARequestHandler, ServerCallContext } from '@a2a-js/sdk/server';
import { isObject, type Json, type JsonObject, objectsIn, stringifyJson } from '@tacet/shared/a2a';
import type { Asking, PrivateAgent } from '../calls/agent.ts';
import { privateInterfaces, withInterfaces } from '../calls/card.ts';

const CARD_MAX_AGE_S = 300;

export const DIALECTS_SERVED = ['1.0', '0.3'].flatMap((protocolVersion) =>
  ['JSONRPC', 'HTTP+JSON'].map((protocolBinding) => ({ protocolBinding, protocolVersion })),
);

/** Keeps an agent's card for a while, since each fetch costs a token. */
export class CardCache {
  readonly #agent: PrivateAgent;
  #held: { card: JsonObject; fetchedAt: number } | undefined;

  constructor(agent: PrivateAgent) {
    this.#agent = agent;
  }

  async get(asking: Asking): Promise<{ card: JsonObject; fetchedAt: number }> {
    // Headers may change the card, and what one caller's credential fetched is not for the next.
    const personal = this.#agent.allowed(asking).length > 0;
    if (!personal && this.#held && Date.now() - this.#held.fetchedAt < CARD_MAX_AGE_S * 1000) return this.#held;
    const fresh = { card: await this.#agent.card(asking), fetchedAt: Date.now() };
    if (!personal) this.#held = fresh;
    return fresh;
  }
}

/** The card with every interface at the sidecar. */
export function localCard(card: JsonObject, base: string, binding: string): JsonObject {
  const tenant = privateInterfaces(card, binding)[0]?.tenant;
  const interfaces = DIALECTS_SERVED.map((dialect) => ({
    url: dialect.protocolBinding === 'JSONRPC' ? `${base}/` : base,
    ...dialect,
    ...(tenant ? { tenant } : {}),
  }));
  return withInterfaces(card, interfaces);
}

/** One card that clients of both versions can read, since not all those of 1.0 name their version when they ask. */
export async function withLegacyFields(card: JsonObject): Promise<JsonObject> {
  // The SDK exports its card translation only as part of this method.
  const source = {
    getAuthenticatedExtendedAgentCard: async () => AgentCard.fromJSON(JSON.parse(JSON.stringify(card))),
  };
  const response = await new LegacyJsonRpcTransportHandler(source as unknown as A2ARequestHandler).handle(
    { jsonrpc: '2.0', id: 1, method: 'agent/getAuthenticatedExtendedCard' },
    new ServerCallContext(),
  );
  // A card that 0.3 cannot express is still good for 1.0.
  if (!('result' in response) || !isObject(response.result)) return card;
  const legacy = response.result;
  const merged = (name: string, from = card, into = legacy): JsonObject =>
    Object.assign({}, ...objectsIn([from[name] ?? null, into[name] ?? null]));
  const skills = objectsIn(card.skills);
  const both: JsonObject = { ...card, ...legacy, capabilities: merged('capabilities') };
  both.skills = objectsIn(legacy.skills).map((skill, index) => ({ ...skills[index], ...skill }));
  const [schemes, legacySchemes] = [card.securitySchemes, legacy.securitySchemes];
  if (isObject(schemes) && isObject(legacySchemes)) {
    both.securitySchemes = Object.fromEntries(
      Object.keys(schemes).map((name) => [name, merged(name, schemes, legacySchemes)]),
    );
  }
  return both;
}

export function sendCard(request: IncomingMessage, response: ServerResponse, card: Json, fetchedAt: number): void {
  const body = stringifyJson(card);
  const etag = `"${createHash('sha256').update(body).digest('base64url')}"`;
  const unchanged = request.headers['if-none-match']?.includes(etag);
  response.appendHeader('vary', 'A2A-Version').writeHead(unchanged ? 304 : 200, {
    'content-type': 'application/json',
    'cache-control': `private, max-age=${CARD_MAX_AGE_S}`,
    'last-modified': new Date(fetchedAt).toUTCString(),
    etag,
  });
  response.end(unchanged ? undefined : body);
}
