import { hash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import { isLoopback } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import type { SidecarSettings } from '../serving/index.ts';
import { isOwnUser } from './peer.ts';

export interface AllowedNames {
  /** Host names besides loopback under which callers may reach the sidecar. */
  readonly hosts: readonly string[];
  /** Web origins whose pages may call it. */
  readonly origins: readonly string[];
}

export function knownTo({ host, allowHosts, allowOrigins, publicUrl }: SidecarSettings): AllowedNames {
  const names = [host.toLowerCase(), ...allowHosts, ...(publicUrl ? [new URL(publicUrl).hostname] : [])];
  // A page can reach loopback as 0.0.0.0, so that is never a name of ours.
  return { hosts: names.filter((name) => name !== '0.0.0.0'), origins: allowOrigins };
}

/**
 * Throws for a request that a foreign web page may have made. Whoever reaches the sidecar spends its tokens and reads its tasks,
 * and a web page can reach loopback: across origins, or through a name that it rebinds.
 */
export function checkOrigin(headers: IncomingHttpHeaders, known: AllowedNames): void {
  const { host = '', origin } = headers;
  const name = /^(\[[0-9a-f:]+\]|[a-z0-9._-]+)(?::\d{1,5})?$/.exec(host.toLowerCase())?.[1];
  if (name === undefined || !(isLoopback(name) || known.hosts.includes(name))) {
    throw new TacetError(
      'FOREIGN_REQUEST',
      'This sidecar does not answer under that Host. Allow the name with --allow-host or --public-url.',
    );
  }
  // A browser sends no Origin when a page loads an image or a frame.
  const foreign =
    origin === undefined
      ? ['cross-site', 'same-site'].includes(String(headers['sec-fetch-site']))
      : !known.origins.includes(origin) && origin !== `http://${host}` && origin !== `https://${host}`;
  if (foreign)
    throw new TacetError(
      'FOREIGN_REQUEST',
      'This sidecar does not answer that web page. Allow its origin with --allow-origin.',
    );
}

const isSame = (a: string, b: string): boolean =>
  timingSafeEqual(hash('sha256', a, 'buffer'), hash('sha256', b, 'buffer'));

/** The start of `path` that holds the secret, if it does: a program that cannot add a header has it in its base URL. */
export function secretIn(path: string, secret: string | undefined): string {
  const start = secret === undefined ? '' : path.slice(0, secret.length + 1);
  return start && isSame(start, `/${secret}`) ? start : '';
}

/** Throws unless the caller shows the secret or, where there is none, is this process's user. */
export async function checkCaller(
  request: Pick<IncomingMessage, 'headers' | 'socket'>,
  path: string,
  { secret, socket }: { readonly secret?: string | undefined; readonly socket?: string | undefined },
): Promise<void> {
  if (secret !== undefined) {
    if (secretIn(path, secret) || isSame(String(request.headers['tacet-secret'] ?? ''), secret)) return;
    throw new TacetError(
      'FOREIGN_USER',
      'This sidecar needs its secret. Put it in a Tacet-Secret header or gRPC metadata, or at the start of the path: /SECRET/.',
    );
  }
  // The mode of a Unix socket's file has already kept the others out.
  if (socket !== undefined || (await isOwnUser(request.socket))) return;
  throw new TacetError(
    'FOREIGN_USER',
    'This sidecar serves only its own user on its own machine. To serve others, start it with --secret-file.',
  );
}

/** Lets a page that the guard has admitted read the answers. Returns whether the request was a preflight. */
export function answerCors({ method, headers }: IncomingMessage, response: ServerResponse): boolean {
  if (headers.origin) {
    response.setHeader('access-control-allow-origin', headers.origin);
    response.setHeader(
      'access-control-expose-headers',
      'A2A-Extensions, X-A2A-Extensions, WWW-Authenticate, Retry-After',
    );
    response.setHeader('vary', 'Origin');
  }
  if (method !== 'OPTIONS') return false;
  response.writeHead(204, {
    'access-control-allow-methods': 'GET, POST, DELETE',
    'access-control-allow-headers': headers['access-control-request-headers'] ?? '',
  });
  response.end();
  return true;
}
