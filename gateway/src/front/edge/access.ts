/** What the edge shows a relay and asks of it: the part of its settings that changes while it runs. */
import { isDeepStrictEqual } from 'node:util';
import { readAuthorities, readSecrets } from '@tacet/runtime/files';
import { loadTls } from '@tacet/runtime/net';
import { followCertificates, LISTENER_RELOADS, type ReloadLog } from '@tacet/runtime/reload';
import { TacetError } from '@tacet/shared/errors';
import type { Edges } from './host.ts';
import type { EdgeAccess } from './protocol.ts';

interface AccessConfig {
  readonly host: string;
  readonly insecureHttp: boolean;
  readonly tlsCert?: string | undefined;
  readonly tlsKey?: string | undefined;
  readonly relayCa?: string | undefined;
  readonly relaySecretFile?: string | undefined;
}

export const ACCESS_RELOADS = { ...LISTENER_RELOADS, relayCa: 'if set', relaySecretFile: 'always' } as const;

export function readAccess(config: AccessConfig): EdgeAccess {
  const certificates = readCertificates(config);
  const { relaySecretFile: file } = config;
  const relaySecrets = file ? readSecrets(file, 'relay secret') : [];
  if (!relaySecrets.every((secret) => /^\S{1,1024}$/.test(secret))) {
    const fault = 'must be one word of up to 1,024 characters, with no "Bearer" before it. No relay could send it';
    throw new TacetError('CONFIG_ERROR', `The relay secret ${file} ${fault}.`);
  }
  return { ...certificates, relaySecrets };
}

function readCertificates(config: AccessConfig): Pick<EdgeAccess, 'tls' | 'relayCa'> {
  const tls = loadTls(config);
  if (config.relayCa && !tls) {
    throw new TacetError('CONFIG_ERROR', 'A client certificate can be required only with --tls-cert.');
  }
  return { tls, relayCa: config.relayCa && readAuthorities(config.relayCa, "relay's authority") };
}

export interface AccessKeeper {
  /** Takes what `readAccess` made of these settings. Resolves once every edge goes by it. */
  set(config: AccessConfig, access: EdgeAccess): Promise<void>;
  close(): void;
}

/** Keeps running edges up to date, with each reload and with the certificates' files. */
export function keepAccess(edges: Edges, first: AccessConfig, started: EdgeAccess, log: ReloadLog): AccessKeeper {
  const { tls, relayCa, relaySecrets } = started;
  let [config, access] = [first, { tls, relayCa, relaySecrets }];
  const apply = async (next: EdgeAccess): Promise<boolean> => {
    if (isDeepStrictEqual(next, access)) return false;
    access = next;
    await edges.setAccess(next);
    return true;
  };
  const following = followCertificates(
    {
      files: () => [config.tlsCert, config.tlsKey, config.relayCa],
      renew: () => apply({ ...access, ...readCertificates(config) }),
      shown: () => access.tls?.cert,
    },
    log,
  );
  return {
    async set(nextConfig, next): Promise<void> {
      config = nextConfig;
      await apply(next);
      // The files may have changed again since they were read.
      following.lookAgain();
    },
    close: following.close,
  };
}
