/** How a relay or a hub reaches one gateway. Both forward only to what their operator has configured. */
import { isIP } from 'node:net';
import { TacetError } from '@tacet/shared/errors';
import { readAuthorities, readSecret } from '../files/index.ts';
import { checkUrl, isLoopback, readKeyPair } from '../net/index.ts';
import { isPrivateAddress } from './addresses.ts';

export interface Upstream {
  readonly url: string;
  readonly secret: string | undefined;
  readonly tls: { readonly ca?: string; readonly cert?: string; readonly key?: string };
  /** Where `tls` was read from. */
  readonly tlsFiles?: TlsFiles;
  readonly publicOnly: boolean;
  /** Zero for no trunk. */
  readonly trunkSockets: number;
  readonly timeoutMs: number;
}

interface TlsFiles {
  readonly ca?: string | undefined;
  readonly clientCert?: string | undefined;
  readonly clientKey?: string | undefined;
}

interface Trust extends TlsFiles {
  readonly allowPrivate?: boolean | undefined;
}

/** The settings in one gateway's own entry. */
interface OwnSettings extends Trust {
  readonly url: string;
  readonly secret?: string | undefined;
  readonly secretFile?: string | undefined;
}

/** The server's settings, which are also the defaults for every gateway's entry. */
interface CommonSettings extends Trust {
  readonly host: string;
  readonly insecureHttp: boolean;
  readonly gatewaySecret?: string | undefined;
  readonly gatewaySecretFile?: string | undefined;
}

/** Checks a gateway's URL and reads its credentials. `where` names its entry in the settings. */
export function readUpstream(
  server: 'relay' | 'hub',
  where: string,
  own: OwnSettings,
  config: CommonSettings,
): Pick<Upstream, 'url' | 'secret' | 'tls' | 'tlsFiles' | 'publicOnly'> {
  const url = checkUrl(own.url, `The URL of ${where}`, config.insecureHttp);
  url.hash = '';
  const publicOnly = !(own.allowPrivate ?? config.allowPrivate ?? isLoopback(config.host));
  const host = url.hostname.replace(/^\[|\]$/g, '');
  if (publicOnly && (isLoopback(host) || (isIP(host) && isPrivateAddress(host)))) {
    throw configError(
      `${where} is at the private address ${host}, which a public ${server} refuses. ` +
        'If that is meant, set allowPrivate for it, or pass --allow-private.',
    );
  }
  const [secret, tlsFiles] = [bearerSecret(where, own, config), tlsFilesOf(where, own, config)];
  return { url: url.href, secret, tls: readTls(tlsFiles, `CA file of ${where}`), tlsFiles, publicOnly };
}

export const certificateFilesOf = ({ tlsFiles }: Upstream): (string | undefined)[] => Object.values(tlsFiles ?? {});

/** A copy of the plan, with its certificates read again from their files. */
export function withRenewedTls<Plan extends Upstream>(plan: Plan): Plan {
  return plan.tlsFiles ? { ...plan, tls: readTls(plan.tlsFiles) } : plan;
}

function bearerSecret(where: string, own: OwnSettings, config: CommonSettings): string | undefined {
  const [text, file] =
    own.secret || own.secretFile ? [own.secret, own.secretFile] : [config.gatewaySecret, config.gatewaySecretFile];
  if (text && file) throw configError(`${where} has both a secret and a secret file. Keep one.`);
  const secret = file ? readSecret(file, `secret file of ${where}`) : text;
  if (secret !== undefined && !/^[\x21-\x7e]{1,1024}$/.test(secret)) {
    throw configError(`The secret of ${where} must be one word of up to 1,024 ASCII characters.`);
  }
  return secret;
}

function tlsFilesOf(where: string, own: OwnSettings, config: CommonSettings): TlsFiles {
  const ca = own.ca ?? config.ca;
  const { clientCert, clientKey } = own.clientCert || own.clientKey ? own : config;
  if (!clientCert !== !clientKey) throw configError(`${where} needs clientCert and clientKey together.`);
  return { ca, clientCert, clientKey };
}

function readTls({ ca, clientCert, clientKey }: TlsFiles, what?: string): Upstream['tls'] {
  return {
    ...(ca && { ca: readAuthorities(ca, what) }),
    ...(clientCert && clientKey && readKeyPair(clientCert, clientKey)),
  };
}

const configError = (message: string): TacetError => new TacetError('CONFIG_ERROR', message);
