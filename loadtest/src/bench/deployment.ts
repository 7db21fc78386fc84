import { join } from 'node:path';
import { workerUrl } from '@tacet/runtime/threads';
import { formatAddress, type KeyPeriod, parseAddress, periodAt, verifyDirectory } from '@tacet/shared/directory';
import { GATEWAY_PATH } from '@tacet/shared/http';
import { type KemName, loadKems } from '@tacet/shared/ohttp';
import type { PemCertificate } from '../rig/certificate.ts';
import { freePorts } from '../rig/loopback.ts';
import { outputOf, workerCommand } from '../rig/processes.ts';
import { TICK_MS } from './load.ts';
import { type Bench, benchError } from './scenario.ts';

export const AGENT = 'bench';
/** The metric that counts a gateway's held replies. */
export const REPLIES = 'tacet_gateway_replies_total';

/** An agent, a gateway and a relay, each a process started as an operator would start it. */
export interface Deployment {
  readonly agentUrl: string;
  readonly gatewayUrl: string;
  readonly relayUrl: string;
  readonly address: string;
  /** Of the same agent behind an endpoint, if the setup has one. */
  readonly sealedAddress: string;
  /** The gateway's data folder. */
  readonly data: string;
  readonly pids: { readonly gateway: number; readonly relay: number };
  readonly period: KeyPeriod;
  /** Adds an account with a quota that no scenario reaches, and returns its secret. */
  addAccount(): Promise<string>;
  /** The gateway's metrics, by name and labels as Prometheus writes them. */
  metrics(): Promise<Map<string, number>>;
}

/** Departures from the plainest deployment, which has one worker, the embedded store and no TLS. */
export interface Setup {
  readonly workers?: number;
  readonly kem?: KemName;
  readonly redis?: string;
  readonly endpoint?: boolean;
  readonly tick?: number;
  /** The agent's verifier settings. */
  readonly ca2a?: object;
  /** For TLS between the relay and the gateway. */
  readonly certificate?: PemCertificate;
}

export async function deploy(
  { rig, tacet }: Bench,
  tokens: 'required' | 'off',
  agent: 'agent' | 'quick-agent' = 'agent',
  { workers = 1, kem = 'x25519', redis, certificate, endpoint, ca2a, tick = TICK_MS }: Setup = {},
): Promise<Deployment> {
  const [gatewayPort, gatewayMetrics, relayPort] = await freePorts(3);
  const gatewayUrl = `${certificate ? 'https' : 'http'}://127.0.0.1:${gatewayPort}${GATEWAY_PATH}`;
  const metricsUrl = `http://127.0.0.1:${gatewayMetrics}`;
  const relayUrl = `http://127.0.0.1:${relayPort}/ohttp`;
  const data = join(rig.dir, `gateway-${gatewayPort}`);
  const state = [`--data=${data}`, ...(redis ? [`--redis=${redis}`] : [])];
  const ca = certificate && rig.file('gateway-cert.pem', certificate.cert);

  const agentCommand = workerCommand(workerUrl('./agent.worker', import.meta.url), agent);
  const { output } = await rig.start(agentCommand, (printed) => /^http.*\n/m.test(printed));
  const agentUrl = output.match(/^http.*/m)?.[0] ?? '';
  const endpointCommand = [...tacet, 'endpoint', `--data=${join(rig.dir, 'endpoint')}`, `--agent=${agentUrl}`] as const;
  const introduction = /^Listening on (\S+)\nkey: (\S+)\n/m;
  const sealing = endpoint && (await rig.start(endpointCommand, (printed) => introduction.test(printed)));
  const [, endpointUrl, endpointKey] = introduction.exec(sealing ? sealing.output : '') ?? [];
  const gatewayFlags = {
    ...(endpointUrl && { endpoint: `sealed=${endpointUrl}` }),
    ...(ca2a && { config: rig.file('gateway.json', { agents: { [AGENT]: { url: agentUrl, ca2a } } }) }),
    workers,
    kem,
    ...(certificate && { 'tls-cert': ca, 'tls-key': rig.file('gateway-key.pem', certificate.key) }),
    port: gatewayPort,
    'metrics-port': gatewayMetrics,
    'relay-url': relayUrl,
    tokens,
    tick,
  };
  const gateway = await rig.start(
    [
      ...tacet,
      'gateway',
      ...state,
      `--agent=${AGENT}=${agentUrl}`,
      ...Object.entries(gatewayFlags).map(([name, value]) => `--${name}=${value}`),
    ],
    async () => (await fetch(`${metricsUrl}/readyz`)).ok,
  );

  const [relay, address] = await Promise.all([
    startRelayProcess({ rig, tacet }, { port: relayPort, gateway: gatewayUrl, ca }),
    outputOf([...tacet, 'address', AGENT, ...state]),
  ]);

  const directory = verifyDirectory(await (await fetch(relayUrl)).text(), parseAddress(address).gatewayKey);
  await loadKems(directory);
  const period = periodAt(directory.periods, Date.now());
  if (!period) throw benchError("The gateway's directory has no key for now.");
  return {
    agentUrl,
    gatewayUrl,
    relayUrl,
    address,
    sealedAddress: formatAddress({ ...parseAddress(address), agent: 'sealed', endpoint: endpointKey }),
    data,
    period,
    pids: { gateway: gateway.pid, relay: relay.pid },
    addAccount: () => outputOf([...tacet, 'account', 'add', 'bench', ...state, '--quota', '1000000']),
    async metrics(): Promise<Map<string, number>> {
      const page = await (await fetch(`${metricsUrl}/metrics`)).text();
      return new Map([...page.matchAll(/^([^#].*) (\S+)$/gm)].map(([, name = '', value]) => [name, Number(value)]));
    },
  };
}

export async function startRelayProcess(
  { rig, tacet }: Pick<Bench, 'rig' | 'tacet'>,
  settings: object,
): Promise<{ url: string; pid: number }> {
  // All clients come from one address. The limits on it stay in the path, out of reach.
  const limits = { clientRate: 1e6, clientConnections: 1e5, clientStreams: 1e5, maxStreams: 1e5, maxConnections: 1e5 };
  const file = rig.file('relay.json', { ...settings, ...limits });
  const printedUrl = /^http\S+\/ohttp$/m;
  const { output, pid } = await rig.start([...tacet, 'relay', '--config', file], (printed) => printedUrl.test(printed));
  return { url: printedUrl.exec(output)?.[0] ?? '', pid };
}
