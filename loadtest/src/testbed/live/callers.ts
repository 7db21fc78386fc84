/** One client for each profile. All of them make their calls through the official SDK's `Transport`. */
import { setTimeout as sleep } from 'node:timers/promises';
import { JsonRpcTransportFactory, type Transport } from '@a2a-js/sdk/client';
import { openLink, openLocalLink } from '@tacet/client/link';
import { openSessionWith } from '@tacet/client/sdk';
import { formatAddress } from '@tacet/shared/directory';
import { Agent, fetch as undiciFetch } from 'undici';
import { LEAD_IN_MS, type ProfileName, type Workflow } from '../model.ts';
import { bareFetch, currentKey } from './bare-fetch.ts';
import { cardAt } from './card.ts';
import type { LiveDeployment } from './deployment.ts';

const AN_HOUR_MS = 3_600_000;

export interface CallerSetup {
  readonly deployment: LiveDeployment;
  readonly workflow: Workflow;
  readonly profile: ProfileName;
  /** The client's data folder, with a token for each call. */
  readonly data: string;
  readonly meddled: boolean;
  readonly epochMs: number;
  readonly callDelayMs?: number | undefined;
  readonly ownThread?: boolean | undefined;
  /** Resolves to a URL that leads to `target` through a tap. */
  tapped(target: string, endpoint?: string): Promise<string>;
  /** Registers something to be done when the client is finished with, however that comes about. */
  defer(release: () => Promise<void>): void;
}

/** A client that is ready to call: its connections are open, so that no profile is charged for a handshake. */
interface LiveCaller {
  transport(peer: string): Promise<Transport>;
  /** Leaves as its profile requires. */
  leave(): Promise<void>;
}

export function openCaller(setting: CallerSetup): Promise<LiveCaller> {
  if (setting.profile === 'direct') return direct(setting);
  return setting.profile === 'bare' ? bare(setting) : paced(setting, setting.profile);
}

function connections({ deployment, defer }: CallerSetup): {
  dispatcher: Agent;
  fetchImpl: typeof fetch;
  warm(url: string): Promise<void>;
} {
  const timeouts = { keepAliveTimeout: AN_HOUR_MS, headersTimeout: AN_HOUR_MS, bodyTimeout: AN_HOUR_MS };
  const dispatcher = new Agent({ connect: { secureContext: deployment.trust }, ...timeouts });
  defer(() => dispatcher.destroy());
  const fetchImpl = ((url: string, init: object) =>
    undiciFetch(url, { ...init, dispatcher })) as unknown as typeof fetch;
  return { dispatcher, fetchImpl, warm: async (url) => void (await (await fetchImpl(url)).arrayBuffer()) };
}

async function direct(setting: CallerSetup): Promise<LiveCaller> {
  const { fetchImpl, warm } = connections(setting);
  const factory = new JsonRpcTransportFactory({ fetchImpl });
  const urls = new Map<string, string>();
  for (const peer of new Set(setting.workflow.calls.map((call) => call.peer))) {
    const url = await setting.tapped(setting.deployment.directUrl, peer);
    await warm(`${url}.well-known/agent-card.json`);
    urls.set(peer, url);
  }
  const transport = (url: string): Promise<Transport> => factory.create(url, cardAt(url));
  return { transport: (peer) => transport(urls.get(peer) as string), leave: async () => {} };
}

async function bare(setting: CallerSetup): Promise<LiveCaller> {
  const { deployment, workflow } = setting;
  const { dispatcher, warm } = connections(setting);
  const relayUrl = await setting.tapped(deployment.relayUrl);
  await warm(relayUrl);
  const agents = workflow.calls.map(({ peer }) => deployment.agentOf(peer));
  const tokens = await deployment.operator.call('tokens', setting.data, agents);
  const key = currentKey(deployment.directory);
  const factory = new JsonRpcTransportFactory({
    fetchImpl: bareFetch({ relayUrl, dispatcher, key, token: () => tokens.pop() }),
  });
  const transport = (url: string): Promise<Transport> => factory.create(url, cardAt(url));
  return { transport: (peer) => transport(`https://${deployment.agentOf(peer)}/`), leave: async () => {} };
}

async function paced(
  { deployment, workflow, data, meddled, epochMs, callDelayMs, ownThread, tapped, defer }: CallerSetup,
  profile: 'interactive' | 'cover',
): Promise<LiveCaller> {
  const { gatewayKey, ca } = deployment;
  const relay = await tapped(meddled ? deployment.meddlerUrl : deployment.relayUrl);
  const session = await openSessionWith(
    [formatAddress({ relay, gatewayKey, agent: '' })],
    { profile, data, ca, epochMs, callDelayMs, ...(workflow.bulk && { bulk: 'runs' }), onWarning: () => {} },
    { openLink: ownThread ? openLink : openLocalLink, oneShot: true },
  );
  defer(() => session.destroy());
  await sleep(LEAD_IN_MS);
  const transport = (address: string): Promise<Transport> => session.transport.create(address, cardAt(address));
  return {
    transport: (peer) => transport(formatAddress({ relay, gatewayKey, agent: deployment.agentOf(peer) })),
    leave: () => session.close(),
  };
}
