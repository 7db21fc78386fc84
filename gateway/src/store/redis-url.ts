import { isIP } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { trusting } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import type { RedisOptions } from 'ioredis';

export interface RedisAddress {
  readonly host: string;
  readonly port: number;
}

export interface SentinelAccess {
  /** What the sentinels call the primary. */
  readonly name: string;
  readonly username: string | undefined;
  readonly password: string | undefined;
}

export interface RedisTarget {
  readonly cluster: boolean;
  readonly sentinel?: SentinelAccess;
  /** One server, a cluster's seeds, or the sentinels. */
  readonly nodes: readonly [RedisAddress, ...RedisAddress[]];
  readonly access: Pick<RedisOptions, 'username' | 'password'> & {
    readonly db: number;
    readonly tls?: ConnectionOptions;
  };
  /** For messages: the hosts and ports, without credentials. */
  readonly label: string;
}

const SHAPE = /^redis(s?)(?:\+(cluster|sentinel))?:\/\/(?:([^/?#]*)@)?([^@/?#]+)([/?].*)?$/i;
const PATH = /^(?:\/(?<db>\d{0,4}))?$/;
const SENTINEL_PATH = /^\/(?<name>[^/?#]+)(?:\/(?<db>\d{0,4}))?(?:\?sentinelAuth=(?<auth>[^&#]+))?$/;

/**
 * Reads `redis[s]://[user:password@]host[:port][/db]`, `redis[s]+cluster://[user:password@]host[:port],…` or
 * `redis[s]+sentinel://[user:password@]host[:port],…/name[/db][?sentinelAuth=[user:]password]`.
 */
export function parseRedisUrl(text: string): RedisTarget {
  const [, secure, kind = '', credentials = '', hosts, path = ''] = SHAPE.exec(text.trim()) ?? [];
  const [cluster, sentinel] = [kind.toLowerCase() === 'cluster', kind.toLowerCase() === 'sentinel'];
  const { name, db = '', auth = '' } = (sentinel ? SENTINEL_PATH : PATH).exec(path)?.groups ?? refuse();
  const [first, ...others] = (hosts ?? refuse()).split(',').map((host) => parseAddress(host, sentinel ? 26379 : 6379));
  if (!first || (cluster && Number(db) !== 0) || (!kind && others.length > 0)) refuse();
  const colon = auth.indexOf(':');
  const guard = { username: decode(auth.slice(0, Math.max(0, colon))), password: decode(auth.slice(colon + 1)) };
  const [user = '', ...password] = credentials.split(':');
  // A cluster and Sentinel announce nodes by IP address, so their certificates are checked against the first name.
  const tls = secure && { secureContext: trusting(), ...(!isIP(first.host) && { servername: first.host }) };
  return {
    cluster,
    ...(name && { sentinel: { name: decode(name) ?? '', ...guard } }),
    nodes: [first, ...others],
    access: { username: decode(user), password: decode(password.join(':')), db: Number(db), ...(tls && { tls }) },
    label: [first, ...others].map(({ host, port }) => `${host}:${port}`).join(','),
  };
}

function parseAddress(text: string, usualPort: number): RedisAddress {
  const [, ipv6, name, port = usualPort] = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d+))?$/i.exec(text) ?? [];
  if (Number(port) < 1 || Number(port) > 65535) refuse();
  return { host: ipv6 ?? name ?? refuse(), port: Number(port) };
}

function decode(text: string): string | undefined {
  try {
    return decodeURIComponent(text) || undefined;
  } catch {
    refuse();
  }
}

// The URL is not quoted, since it may hold a password.
function refuse(): never {
  throw new TacetError(
    'CONFIG_ERROR',
    'The Redis URL must look like redis://[user:password@]host[:port][/db], with rediss:// for TLS, like ' +
      'redis+cluster://host:port,host:port for a cluster, or like redis+sentinel://host:port,host:port/name[/db]. ' +
      'Percent-encode any of / ? # % in the password.',
  );
}
