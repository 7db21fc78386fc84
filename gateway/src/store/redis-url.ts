import { isIP } from 'node:net';
import { TacetError } from '@tacet/shared/errors';
import type { RedisOptions } from 'ioredis';

export interface RedisAddress {
  readonly host: string;
  readonly port: number;
}

export interface RedisTarget {
  readonly cluster: boolean;
  /** One server, or a cluster's seeds. */
  readonly nodes: readonly [RedisAddress, ...RedisAddress[]];
  readonly access: Pick<RedisOptions, 'username' | 'password' | 'tls'> & { readonly db: number };
  /** For messages: the hosts and ports, without credentials. */
  readonly label: string;
}

const SHAPE = /^redis(s?)(\+cluster)?:\/\/(?:([^/?#]*)@)?([^@/?#]+)(?:\/(\d{0,4}))?$/i;

/** Reads `redis[s]://[user:password@]host[:port][/db]` or `redis[s]+cluster://[user:password@]host[:port],…`. */
export function parseRedisUrl(text: string): RedisTarget {
  const [, secure, cluster, credentials = '', hosts, db = ''] = SHAPE.exec(text.trim()) ?? [];
  const [first, ...others] = (hosts ?? refuse()).split(',').map(parseAddress);
  if (!first || (cluster ? Number(db) !== 0 : others.length > 0)) refuse();
  const [user = '', ...password] = credentials.split(':');
  // A cluster announces its nodes by IP address, so their certificates are checked against the seed's name.
  const tls = isIP(first.host) ? {} : { servername: first.host };
  return {
    cluster: Boolean(cluster),
    nodes: [first, ...others],
    access: { username: decode(user), password: decode(password.join(':')), db: Number(db), ...(secure && { tls }) },
    label: [first, ...others].map(({ host, port }) => `${host}:${port}`).join(','),
  };
}

function parseAddress(text: string): RedisAddress {
  const [, ipv6, name, port = '6379'] = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d+))?$/i.exec(text) ?? [];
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
    'The Redis URL must look like redis://[user:password@]host[:port][/db], with rediss:// for TLS, or like ' +
      'redis+cluster://host:port,host:port for a cluster. Percent-encode any of / ? # % in the password.',
  );
}
