import { createPrivateKey, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { IncomingMessage } from 'node:http';
import { type AddressInfo, isIPv4, type Server } from 'node:net';
import { createSecureContext, Server as TlsServer } from 'node:tls';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { readText } from '../files/index.ts';
import { flag, port } from '../settings.ts';

/**
 * How long an idle connection is kept where a balancer may be in front. Google's keeps its own for 600 s, and it must
 * close first, or a request meets a closing socket.
 */
export const BALANCED_IDLE_MS = 620_000;

/** The keys of a server's main listener. */
export const listenerSettings = {
  host: z.string().min(1).default('127.0.0.1').describe('The address to listen on.'),
  port: port.default(0).describe('The port to listen on; 0 picks a free one.'),
  tlsCert: z.string().optional().describe('A PEM file with the certificate chain to serve.'),
  tlsKey: z.string().optional().describe('A PEM file with the key of that certificate.'),
  insecureHttp: flag.default(false).describe('Allow plain HTTP beyond loopback, as behind a proxy that ends TLS.'),
};

interface ListenerSettings {
  readonly host: string;
  readonly tlsCert?: string | undefined;
  readonly tlsKey?: string | undefined;
  readonly insecureHttp?: boolean;
}

/** The listener's certificate and key, or nothing where it may serve plain HTTP. */
export function loadTls(settings: ListenerSettings): { cert: string; key: string } | undefined {
  const { host, tlsCert, tlsKey, insecureHttp } = settings;
  if (!tlsCert && !tlsKey) {
    if (insecureHttp || isLoopback(host)) return undefined;
    throw new TacetError(
      'INSECURE_HTTP',
      `Listening on ${host} needs --tls-cert and --tls-key, or --insecure-http behind a proxy that ends TLS.`,
    );
  }
  if (!tlsCert || !tlsKey) throw new TacetError('CONFIG_ERROR', 'Give --tls-cert and --tls-key together.');
  return readKeyPair(tlsCert, tlsKey);
}

/** A certificate chain and the key of its first certificate. */
export function readKeyPair(certFile: string, keyFile: string): { cert: string; key: string } {
  const pair = { cert: readText(certFile, 'TLS certificate'), key: readText(keyFile, 'TLS key') };
  const read = <T>(fault: string, parse: () => T): T => {
    try {
      return parse();
    } catch (cause) {
      throw new TacetError('CONFIG_ERROR', fault, { cause });
    }
  };
  // TLS itself takes an empty certificate or key for none, and then fails every handshake.
  const certificate = read(`${certFile} holds no PEM certificate.`, () => new X509Certificate(pair.cert));
  const key = read(`${keyFile} holds no PEM private key, or one with a passphrase.`, () =>
    createPrivateKey({ key: pair.key, passphrase: '' }),
  );
  if (!certificate.checkPrivateKey(key)) {
    throw new TacetError('CONFIG_ERROR', `${keyFile} is not the key of the first certificate in ${certFile}.`);
  }
  if (Date.parse(certificate.validTo) < Date.now()) {
    throw new TacetError('CONFIG_ERROR', `The certificate ${certFile} expired on ${certificate.validTo}. Renew it.`);
  }
  read(`TLS cannot use ${certFile} and ${keyFile}. The chain is damaged, or the key too short.`, () =>
    createSecureContext(pair),
  );
  return pair;
}

/** Starts listening. `flagName` is what the user changes when the port is taken. */
export async function listen(
  server: Server,
  at: { readonly host: string; readonly port: number },
  flagName = '--port',
): Promise<{ port: number; url: string }> {
  try {
    await once(server.listen({ host: at.host, port: at.port }), 'listening');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') {
      throw new TacetError(
        'PORT_IN_USE',
        `Port ${at.port} on ${at.host} is already in use. Choose another with ${flagName}.`,
      );
    }
    throw new TacetError('LISTEN_FAILED', `Cannot listen on ${at.host} port ${at.port}: ${messageOf(error)}`);
  }
  const bound = (server.address() as AddressInfo).port;
  return { port: bound, url: originOf(at.host, bound, server instanceof TlsServer) };
}

/**
 * For a server with an `upgrade` listener. Node hands that listener every request that offers any upgrade, such as the
 * `h2c` that Java's client and `curl --http2` offer with a POST. A server may ignore the offer (RFC 9110 §7.8), and with
 * this as its `IncomingMessage` it does so for all but a WebSocket.
 */
export class WebSocketsOnly extends IncomingMessage {
  declare private offered: boolean;

  // Node sets this from the parser, and reads it back once the headers are in.
  set upgrade(offered: boolean) {
    this.offered = offered;
  }

  get upgrade(): boolean {
    if (!this.offered) return false;
    return this.method === 'CONNECT' || (this.method === 'GET' && /\bwebsocket\b/i.test(this.headers.upgrade ?? ''));
  }
}

/** Reads a stream to its end, and stops with `TOO_LARGE` as soon as it passes `limit` bytes. */
export async function readBody(
  source: AsyncIterable<Uint8Array>,
  limit: number,
  join: (parts: Uint8Array[]) => Buffer | Promise<Buffer> = Buffer.concat,
): Promise<Buffer> {
  const parts: Uint8Array[] = [];
  let length = 0;
  for await (const part of source) {
    length += part.length;
    if (length > limit) throw new TacetError('TOO_LARGE', `The message is over the limit of ${limit} bytes.`);
    parts.push(part);
  }
  return join(parts);
}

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
