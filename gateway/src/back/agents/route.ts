import { DIALECTS, type Dialect, isLegacy, type JsonObject, objectsIn, textOf } from '@tacet/shared/a2a';
import type { Card } from '../cards/read.ts';
import { isPrivateUrl } from './addresses.ts';

/** Where and how an agent is called. */
export interface Route {
  readonly dialect: Dialect;
  readonly endpoint: URL;
  /** The tenant of a call that names none, or empty. */
  readonly tenant: string;
  /** The other tenants that the card lists at the same interface. */
  readonly listedTenants: readonly string[];
}

export interface RouteSettings {
  readonly base: URL;
  readonly endpoint?: URL;
  readonly dialect?: Dialect;
  readonly tenant?: string;
}

const BINDINGS = new Map([
  ['JSONRPC', 'jsonrpc'],
  ['HTTP+JSON', 'rest'],
  ['GRPC', 'grpc'],
]);

/**
 * The routes that a card may mean, likeliest first: several where it leaves the path or the version in doubt.
 * The card gives the dialect and the path, or for gRPC the port. The host is always one that the operator wrote.
 */
export function findRoutes(card: Pick<Card, 'fields' | 'legacyForm'> | undefined, settings: RouteSettings): Route[] {
  const offered = objectsIn(card?.fields.supportedInterfaces).flatMap((entry) => {
    const dialect = dialectOf(entry);
    const url = (dialect.startsWith('grpc') ? grpcUrlOf : urlOf)(textOf(entry.url), settings.base);
    return url ? [{ url, dialect, tenant: textOf(entry.tenant) }] : [];
  });
  const binding = (dialect: string): string | undefined => dialect.split('-')[0];
  for (const dialect of settings.dialect ? [settings.dialect] : DIALECTS) {
    const exact = offered.filter((entry) => entry.dialect === dialect);
    // An operator who sets the dialect knows the version better than the card does.
    const near = settings.dialect ? offered.filter((entry) => binding(entry.dialect) === binding(dialect)) : [];
    const entries = exact.length > 0 ? exact : near;
    const entry = entries.find(({ url }) => url.origin === settings.base.origin) ?? entries[0];
    if (!entry) continue;

    const tenant = settings.tenant ?? entry.tenant;
    const others = settings.tenant === undefined ? entries.filter(({ url }) => url.href === entry.url.href) : [];
    const listedTenants = others.map((other) => other.tenant).filter((other) => other !== '' && other !== tenant);
    // Cards in 0.3's form often give the agent's own version, or the newest they know of, as `protocolVersion`.
    const doubtful = card?.legacyForm && !settings.dialect && !isLegacy(dialect) && dialect !== 'grpc-1.0';
    const dialects = doubtful ? [dialect, dialect.replace('1.0', '0.3') as Dialect] : [dialect];
    const listed = dialect === 'grpc-1.0' ? [entry.url] : rebased(entry.url, settings.base);
    const endpoints = settings.endpoint ? [settings.endpoint] : listed;
    return endpoints.flatMap((endpoint) =>
      dialects.map((each) => ({ dialect: each, endpoint, tenant, listedTenants })),
    );
  }
  const { endpoint, dialect, tenant = '' } = settings;
  return endpoint && dialect ? [{ dialect, endpoint, tenant, listedTenants: [] }] : [];
}

function dialectOf({ protocolBinding = 'JSONRPC', protocolVersion = '1.0' }: JsonObject): string {
  const version = /^v?0\./.test(`${protocolVersion}`) ? '0.3' : /^v?1(\.|$)/.test(`${protocolVersion}`) ? '1.0' : '';
  return `${BINDINGS.get(`${protocolBinding}`)}-${version}`;
}

/** A card may give a path alone, or leave the scheme off a host. */
function urlOf(written: string, base: URL): URL | undefined {
  const text = /^(localhost|[\d.]+\.\d+|[\w.-]+:\d+)(\/|$)/i.test(written) ? `http://${written}` : written;
  return URL.canParse(text, base.href) ? new URL(text, base) : undefined;
}

/**
 * A gRPC interface is `host:port`, or a URL, and seldom on the port that serves the card. That port counts, on the base's
 * host, unless it is a public address's default. TLS is used if the base or the card has it, so no card can turn it off.
 */
function grpcUrlOf(written: string, base: URL): URL | undefined {
  const [, scheme = '', authority] = /^(?:([a-z]+):\/{2,3})?([^/]+)/i.exec(written.trim()) ?? [];
  // Under a scheme that it does not know, the parser keeps every port.
  if (!authority || !URL.canParse(`grpc://${authority}`)) return undefined;
  const { hostname, port } = new URL(`grpc://${authority}`);
  const own = hostname.toLowerCase() === base.hostname || isPrivateUrl(`http://${authority}`);
  if (port === '' || (!own && (port === '443' || port === '80'))) return new URL(base.origin);
  const protocol = /^(https|grpcs)$/i.test(scheme) || port === '443' ? 'https:' : base.protocol;
  return new URL(`${protocol}//${base.hostname}:${port}`);
}

/**
 * A card often lists a public address, or `localhost` as seen from inside a container. Its path then lies under the
 * configured base in one of two ways: a proxy strips the base's path, or that path stands for as many leading segments.
 */
function rebased(listed: URL, base: URL): URL[] {
  const at = (path: string): URL => new URL(base.origin + path + listed.search);
  if (listed.origin === base.origin) return [at(listed.pathname)];
  const path = listed.pathname.replace(/^\/+/, '/');
  const prefix = base.pathname.replace(/\/$/, '');
  if (`${path}/`.startsWith(base.pathname)) return [at(path)];
  if (path === '/') return [at(prefix), at(base.pathname)];

  const stripped = at(prefix + path);
  const depth = prefix.split('/').length - 1;
  if (path.split('/').filter(Boolean).length < depth) return [stripped];
  const renamed = at([prefix, ...path.split('/').slice(1 + depth)].join('/'));
  // An agent that names a private address does not know of any proxy before it.
  return isPrivateUrl(listed.href) ? [stripped, renamed] : [renamed, stripped];
}
