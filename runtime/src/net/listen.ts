import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { createSecureContext, Server as TlsServer } from 'node:tls';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { readText } from '../files/index.ts';
import { flag, port } from '../settings/index.ts';
import { isLoopback, originOf } from './urls.ts';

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
  const tls = { cert: readText(tlsCert, 'TLS certificate'), key: readText(tlsKey, 'TLS key') };
  try {
    createSecureContext(tls);
  } catch (error) {
    throw new TacetError(
      'CONFIG_ERROR',
      `${tlsCert} and ${tlsKey} are not a PEM certificate and its key: ${messageOf(error)}`,
    );
  }
  return tls;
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
