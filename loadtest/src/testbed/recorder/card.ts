import { isLoopback } from '@tacet/runtime/net';
import { isObject, type Json, objectsIn } from '@tacet/shared/a2a';

const isLocal = ({ hostname }: URL): boolean => isLoopback(hostname) || ['0.0.0.0', '[::]'].includes(hostname);

/** A card often spells its own machine otherwise than its user does. */
function isSameServer(a: URL, b: URL): boolean {
  return a.origin === b.origin || (isLocal(a) && isLocal(b) && a.port === b.port);
}

/** The agent that `url` leads to. Agents on one server differ by path, and where that does not settle it `own` wins. */
export function agentAt<A extends { readonly url: URL }>(url: URL, agents: readonly A[], own: A): A | undefined {
  const folder = ({ pathname }: URL): string => pathname.replace(/\/?$/, '/');
  const fit = (agent: A): number => (folder(url).startsWith(folder(agent.url)) ? folder(agent.url).length : 0);
  return [own, ...agents].filter((agent) => isSameServer(agent.url, url)).sort((a, b) => fit(b) - fit(a))[0];
}

/**
 * Callers go where a card sends them, so each of its HTTP interfaces has to lead to the recorder. `detour` gives the
 * origin that stands in for a URL's. An edited card loses its signatures.
 */
export function redirectCard(card: Json, detour: (url: URL) => string | undefined): void {
  if (!isObject(card)) return;
  for (const entry of [card, ...objectsIn(card.supportedInterfaces), ...objectsIn(card.additionalInterfaces)]) {
    const binding = entry.protocolBinding ?? entry.transport ?? entry.preferredTransport;
    if (typeof entry.url !== 'string' || !URL.canParse(entry.url) || binding === 'GRPC') continue;
    const url = new URL(entry.url);
    const origin = detour(url);
    if (!origin) continue;
    entry.url = origin + url.pathname + url.search;
    delete card.signatures;
  }
}
