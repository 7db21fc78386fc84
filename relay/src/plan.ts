import { readUpstream, type Upstream } from '@tacet/runtime/forwarding/upstream';
import { BALANCED_IDLE_MS, loadTls } from '@tacet/runtime/net';
import { duration } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { GATEWAY_DEFAULTS, type HostedConfig, type RelayConfig } from './config.ts';

export interface HostedPlan extends Upstream {
  /** For logs and metrics. */
  readonly name: string;
  /** Where clients find it on the relay. */
  readonly path: string;
  readonly keysPath: string | undefined;
  readonly chunked: boolean;
  readonly cacheFloorMs: number;
  /** These three are each worker's share. */
  readonly rate: number;
  readonly maxInFlight: number;
  readonly maxStreams: number;
  readonly maxBodyBytes: number;
}

export interface ClientPlan {
  readonly rate: number;
  readonly connections: number;
  readonly streams: number;
  readonly ipv6Prefix: number;
  readonly trustedProxies: readonly string[];
  readonly proxyProtocol: boolean;
}

/** Settings with every file read and every rule checked, so that applying them cannot fail halfway. */
export interface RelayPlan {
  readonly host: string;
  readonly port: number;
  readonly tls: { readonly cert: string; readonly key: string } | undefined;
  readonly workers: number;
  readonly maxConnections: number;
  readonly readTimeoutMs: number;
  readonly idleTimeoutMs: number;
  readonly drainTimeoutMs: number;
  readonly clients: ClientPlan;
  readonly gateways: readonly HostedPlan[];
}

/** No configured name can start with an underscore. */
const UNNAMED = '_default';

/** Longer than a client keeps a connection, and than most balancers do. */
const IDLE_MS = 75_000;

export function makePlan(config: RelayConfig): RelayPlan {
  const entries = Object.entries({ ...(config.gateway && { [UNNAMED]: config.gateway }), ...config.gateways });
  if (entries.length === 0) throw configError('The relay has no gateway. Give --gateway URL, or gateways in --config.');
  if (entries.length > 1 && (config.gatewaySecret || config.gatewaySecretFile)) {
    throw configError('gatewaySecret would let each gateway pose as the relay to the others. Give each a secretFile.');
  }
  const balanced = config.trustedProxies.length > 0;
  if (config.proxyProtocol && !balanced) {
    throw configError('The PROXY protocol lets its sender claim any address. Name the balancers with --trusted-proxy.');
  }
  return {
    host: config.host,
    port: config.port,
    tls: loadTls(config),
    workers: config.workers,
    maxConnections: config.maxConnections,
    readTimeoutMs: ms(config.readTimeout),
    idleTimeoutMs: config.idleTimeout ? ms(config.idleTimeout) : balanced ? BALANCED_IDLE_MS : IDLE_MS,
    drainTimeoutMs: ms(config.drainTimeout),
    clients: {
      rate: config.clientRate,
      connections: config.clientConnections,
      streams: config.clientStreams,
      ipv6Prefix: config.ipv6Prefix,
      trustedProxies: config.trustedProxies,
      proxyProtocol: config.proxyProtocol,
    },
    gateways: entries.map(([name, own]) => planGateway(name, typeof own === 'string' ? { url: own } : own, config)),
  };
}

function planGateway(name: string, own: HostedConfig, config: RelayConfig): HostedPlan {
  const where = name === UNNAMED ? 'gateway' : `gateways.${name}`;
  const setting = <K extends keyof typeof GATEWAY_DEFAULTS>(key: K): (typeof GATEWAY_DEFAULTS)[K] =>
    (own[key] ?? config[key] ?? GATEWAY_DEFAULTS[key]) as (typeof GATEWAY_DEFAULTS)[K];
  const share = (limit: number): number => Math.ceil(limit / config.workers);

  return {
    name,
    path: name === UNNAMED ? '/ohttp' : `/ohttp/${name}`,
    ...readUpstream('relay', where, own, config),
    keysPath: own.keysPath,
    trunkSockets: setting('trunk') ? setting('trunkSockets') : 0,
    chunked: setting('chunked'),
    cacheFloorMs: ms(setting('cacheFloor')),
    timeoutMs: ms(setting('timeout')),
    rate: share(setting('rate')),
    maxInFlight: share(setting('maxInFlight')),
    maxStreams: share(setting('maxStreams')),
    maxBodyBytes: setting('maxBodyBytes'),
  };
}

const ms = (text: string): number => duration().parse(text);

const configError = (message: string): TacetError => new TacetError('CONFIG_ERROR', message);
