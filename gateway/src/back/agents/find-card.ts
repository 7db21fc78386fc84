import type { Fields } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';
import { CARD_BYTES, type Card, readCard } from '../cards/read.ts';
import { readWhole, replyHeaders } from './answers.ts';
import { refusalOf } from './faults.ts';
import { findRoutes } from './route.ts';
import type { Upstream } from './upstream.ts';

/** Where A2A has put the card since 0.3, where it did before, and where some 0.3 HTTP+JSON servers keep their only one. */
const CARD_PATHS = ['.well-known/agent-card.json', '.well-known/agent.json', 'v1/card'];
const CARD_DEADLINE_MS = 10_000;

/** The base that an agent's configured URL stands for, which may also be the URL of its card. */
export function baseOf(url: URL): URL {
  const base = new URL(url);
  const folder = url.pathname.replace(/\/(\.well-known\/[^/]+\.json\/?|[^/]+\.json|v1\/card)?$/, '');
  base.pathname = `${folder}/`;
  return base;
}

/** Asks for an agent's card in each place where one is kept. Only an agent that is down or busy ends the search early. */
export async function findCard(upstream: Upstream, url: URL, headers: Fields, signal?: AbortSignal): Promise<Card> {
  const { agent } = upstream;
  const base = baseOf(url);
  const under = (folder: string): string[] => CARD_PATHS.map((path) => folder + path);
  const own = new Set([...(/(\.json|\/v1\/card)$/.test(url.pathname) ? [url.pathname] : []), ...under(base.pathname)]);
  let fault: unknown;
  for (const path of new Set([...own, ...under('/').slice(0, 2)])) {
    const response = await upstream.send(new URL(base.origin + path + base.search), {
      method: 'GET',
      headers: { ...Object.fromEntries(headers), 'a2a-version': '1.0', accept: 'application/json' },
      signal,
      deadlineMs: CARD_DEADLINE_MS,
    });
    const { status } = response;
    const bytes = await readWhole(agent, response.body, CARD_BYTES);
    if ([400, 404, 405, 410, 501].includes(status)) continue;
    try {
      if (status >= 300) throw refusalOf(agent, status, replyHeaders(response));
      const card = readCard(agent, bytes);
      if (own.has(path) || describes(card, base)) return card;
    } catch (error) {
      if (own.has(path)) fault ??= error;
      if (status === 429 || status >= 500) break;
    }
  }
  const advice = `Its URL in the gateway's settings must be the base that holds /${CARD_PATHS[0]}, or the card's own.`;
  throw fault ?? new TacetError('AGENT_BAD_CARD', `The agent "${agent}" has no card (HTTP 404). ${advice}`);
}

/** The card at a host's root may be another agent's. It is this one's if it leads under the base. */
function describes(card: Card, base: URL): boolean {
  const [route] = findRoutes(card, { base: new URL(base.origin) });
  return route !== undefined && `${route.endpoint.pathname}/`.startsWith(base.pathname);
}
