import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@tacet/runtime/log';
import { encodeJson, type JsonObject, objectsIn, parseJson, pickHeaders } from '@tacet/shared/a2a';
import { queryOf } from '../../front/calls/query.ts';
import type { Reply, ServedCall } from '../../service.ts';
import { findHosted, type Hosted } from './hosted.ts';
import { jsonReply, Responder } from './replies.ts';

/** How long a list waits for an agent whose card the gateway has never had. */
const LIST_WAIT_MS = 2000;

interface DiscoveryContext {
  readonly agents: ReadonlyMap<string, Hosted>;
  readonly logger: Logger;
}

export async function serveCard({ agents, logger }: DiscoveryContext, call: ServedCall): Promise<Reply> {
  const respond = new Responder(logger);
  try {
    queryOf(call, 'GET', '/.well-known/agent-card.json');
    const { agent, cards } = findHosted(agents, call.opening);
    respond.agent = agent;
    return jsonReply(await cards.current(pickHeaders(call.headers, agent.allowedHeaders), call.signal));
  } catch (error) {
    const reply = respond.error(error);
    // This is no JSON-RPC call, so under 200 the error would be read as a card.
    return reply.status === 200 ? { ...reply, status: 400 } : reply;
  }
}

/** An agent whose card cannot be had is left out. */
export async function serveAgentList({ agents }: DiscoveryContext, call: ServedCall): Promise<Reply> {
  const skill = queryOf(call, 'GET', '/agents').get('skill')?.toLowerCase();
  const late = sleep(LIST_WAIT_MS, undefined, { ref: false });
  const found = await Promise.all(
    [...agents].map(async ([name, { cards }]) => {
      const bytes = await Promise.race([cards.recent().catch(() => undefined), late]);
      const card = bytes && (parseJson(bytes) as JsonObject);
      return card && (!skill || hasSkill(card, skill)) ? [{ name, card }] : [];
    }),
  );
  return jsonReply(encodeJson({ agents: found.flat() }));
}

function hasSkill(card: JsonObject, wanted: string): boolean {
  const words = objectsIn(card.skills).flatMap(({ id, name, tags }) => [id, name, tags].flat());
  return words.some((word) => typeof word === 'string' && word.toLowerCase() === wanted);
}
