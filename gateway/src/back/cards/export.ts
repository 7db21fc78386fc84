import { type JsonObject, objectsIn } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { NEVER, parseStored, type Store } from '../../store/store.ts';
import { isPrivateUrl } from '../agents/addresses.ts';
import type { Agent } from '../agents/agent.ts';
import type { Publication } from './publisher.ts';
import type { Card } from './read.ts';
import { forCallers, forEveryone, privateInterface } from './rewrite.ts';

/**
 * Keeps in the store the card that an agent's owner may sign and publish, so that exporting it needs neither the
 * gateway's settings nor its credentials for the agent. The private interface comes first, then any public ones.
 */
export function exportSaver(
  store: Store,
  { binding, declare }: Omit<Publication, 'address'>,
): (agent: Agent, card: Card) => Promise<void> {
  let saved: string | undefined;
  return async (agent, read) => {
    const { fields } = read;
    const direct = objectsIn(fields.supportedInterfaces).filter(
      ({ url, protocolBinding }) => protocolBinding !== binding && isPublic(`${url}`),
    );
    const card = {
      ...(direct.length > 0 ? forEveryone(fields) : forCallers(fields, agent)),
      supportedInterfaces: [privateInterface('', binding, agent.tenantIn(read)), ...direct],
    };
    const text = JSON.stringify({ version: 1, card: declare?.(card) ?? card });
    if (text === saved) return;
    await store.put('settings', keyOf(agent.name), Buffer.from(text), NEVER);
    saved = text;
  };
}

/** The unsigned card of an agent, as the gateway last fetched it, with `address` as its private interface. */
export async function exportCard(store: Store, agent: string, address: string): Promise<JsonObject> {
  const stored = await store.get('settings', keyOf(agent));
  if (!stored) {
    throw new TacetError(
      'AGENT_UNREACHABLE',
      `The gateway has not yet been able to fetch the card of agent "${agent}". Its log says why.`,
    );
  }
  const { card } = parseStored<{ card: JsonObject }>(stored, 'The saved cards');
  const [own, ...direct] = objectsIn(card.supportedInterfaces);
  return { ...card, supportedInterfaces: [{ ...own, url: address }, ...direct] };
}

function keyOf(agent: string): string {
  return `card:${agent}`;
}

/** A gRPC interface may be a bare host and port. */
function isPublic(url: string): boolean {
  const absolute = url.includes('://') ? url : `https://${url}`;
  return !url.startsWith('/') && URL.canParse(absolute) && !isPrivateUrl(absolute);
}
