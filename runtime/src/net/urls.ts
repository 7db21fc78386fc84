import { isIPv4 } from 'node:net';
import { TacetError } from '@tacet/shared/errors';

/** Takes a host as a URL or a flag gives it. */
export function isLoopback(host: string): boolean {
  return ['localhost', '::1', '[::1]'].includes(host.toLowerCase()) || (isIPv4(host) && host.startsWith('127.'));
}

/** Links are HTTPS. Plain HTTP needs loopback or the operator's word. `what` names the link, as in "The relay URL". */
export function checkUrl(text: string, what: string, insecureHttp = false): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:') {
    throw new TacetError('CONFIG_ERROR', `${what} is not a URL. It must start with https:// or http://.`);
  }
  if (url.username || url.password) {
    throw new TacetError('CONFIG_ERROR', `${what} holds a user name or password. Remove them from the URL.`);
  }
  if (url.protocol === 'http:' && !insecureHttp && !isLoopback(url.hostname)) {
    throw new TacetError(
      'INSECURE_HTTP',
      `${what} is plain HTTP to ${url.hostname}, which is not loopback. Use https://, or pass --insecure-http.`,
    );
  }
  return url;
}

/** The origin at which a listener on this host and port is reached from the same machine. */
export function originOf(host: string, port: number, tls = false): string {
  const reachable = host === '0.0.0.0' || host === '::' ? '127.0.0.1' : host;
  return `${tls ? 'https' : 'http'}://${reachable.includes(':') ? `[${reachable}]` : reachable}:${port}`;
}
