import { DIALECTS, type Dialect, type JsonObject, objectsIn } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';

/** Where and how an agent is called. */
export interface Route {
  readonly dialect: Dialect;
  readonly endpoint: URL;
  /** The tenant that the card gives for this interface, if any. */
  readonly tenant?: string;
}

export interface RouteSettings {
  readonly base: URL;
  readonly endpoint?: URL;
  readonly dialect?: Dialect;
}

const BINDINGS = new Map([
  ['JSONRPC', 'jsonrpc'],
  ['HTTP+JSON', 'rest'],
]);

/** Takes the dialect and the path from a card. The host is always one that the operator wrote. */
export function findRoute(card: JsonObject, settings: RouteSettings): Route | undefined {
  const offered = objectsIn(card.supportedInterfaces);
  for (const dialect of settings.dialect ? [settings.dialect] : DIALECTS) {
    const entries = offered.filter(
      (entry) => dialectOf(entry) === dialect && URL.canParse(`${entry.url}`, settings.base.href),
    );
    const entry =
      entries.find(({ url }) => new URL(`${url}`, settings.base).origin === settings.base.origin) ?? entries[0];
    if (!entry) continue;
    const endpoint = settings.endpoint ?? rebase(new URL(`${entry.url}`, settings.base), settings.base);
    return { dialect, endpoint, tenant: entry.tenant as string | undefined };
  }
  return settings.endpoint && settings.dialect && { dialect: settings.dialect, endpoint: settings.endpoint };
}

export function chooseRoute(agent: string, card: JsonObject, settings: RouteSettings): Route {
  const route = findRoute(card, settings);
  if (route) return route;
  throw new TacetError(
    'AGENT_BAD_CARD',
    `The card of agent "${agent}" offers no ${settings.dialect ?? 'JSON-RPC or HTTP+JSON'} interface. ` +
      "The gateway's operator can set the agent's endpoint and dialect.",
  );
}

function dialectOf({ protocolBinding = 'JSONRPC', protocolVersion = '1.0' }: JsonObject): string {
  const version = /^0\./.test(`${protocolVersion}`) ? '0.3' : /^1(\.|$)/.test(`${protocolVersion}`) ? '1.0' : '';
  return `${BINDINGS.get(`${protocolBinding}`.toUpperCase())}-${version}`;
}

/**
 * A card often lists a public address, or `localhost` as seen from inside a container. That address is taken to be the
 * configured base under another name: the base's path stands for as many leading segments, and the rest is kept.
 */
function rebase(listed: URL, base: URL): URL {
  const endpoint = new URL(base.origin);
  const prefix = base.pathname.split('/').filter(Boolean);
  const segments = listed.pathname.split('/').slice(1);
  const rest =
    segments.filter(Boolean).length < prefix.length ? segments.filter(Boolean) : segments.slice(prefix.length);
  endpoint.pathname = listed.origin === base.origin ? listed.pathname : [...prefix, ...rest].join('/');
  endpoint.search = listed.search;
  return endpoint;
}
