/** A live hub with gateways behind it, and its clients. The testbed and the benchmark both run on it. */
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import type { Transport } from '@a2a-js/sdk/client';
import { openLocalLink } from '@tacet/client/link';
import { openSessionWith } from '@tacet/client/sdk';
import { workerUrl } from '@tacet/runtime/threads';
import { formatAddress } from '@tacet/shared/directory';
import { loopbackCertificate } from '../../rig/certificate.ts';
import type { Rig } from '../../rig/index.ts';
import type { Thread } from '../../rig/threads.ts';
import { startTap, type TapEvent } from '../../tap/index.ts';
import { cardAt } from '../live/card.ts';
import type { HubOperatorOptions, HubOperators, HubParties, Party } from './operators.worker.ts';

export interface HubDeployment extends HubParties {
  readonly operators: Thread<HubOperators>;
  readonly folder: string;
  /** The certificate that the agents show at `directUrl`. */
  readonly ca: string;
}

export async function deployHub(
  rig: Rig,
  options: Omit<HubOperatorOptions, 'folder' | 'certificate'>,
): Promise<HubDeployment> {
  const operators = rig.thread<HubOperators>(workerUrl('./operators.worker', import.meta.url), 'TESTBED_FAILED');
  rig.defer(() => operators.call('close'));
  const certificate = await loopbackCertificate();
  const parties = await operators.call('start', { ...options, folder: rig.dir, certificate });
  return { ...parties, operators, folder: rig.dir, ca: certificate.cert };
}

export interface LaneChoice {
  /** The gateways that it starts with, by their positions. Without the hub there must be just one. */
  readonly gateways: readonly number[];
  readonly hub: boolean;
  readonly agent: string;
  readonly rttMs?: number;
}

interface TappedClient {
  /** All that has crossed its link to the relay. */
  readonly events: readonly TapEvent[];
  transport(gateway: number): Promise<Transport>;
}

/** Lends out a new client under `cover`, with one lane. */
export async function withClient<T>(
  { hub, gateways, folder }: HubDeployment,
  choice: LaneChoice,
  use: (client: TappedClient) => Promise<T>,
): Promise<T> {
  const { agent, rttMs = 0 } = choice;
  const farEnd = choice.hub ? hub : (gateways[choice.gateways[0] as number] as Party);
  const tap = await startTap({ target: farEnd.relay, delayMs: rttMs / 2 });
  const addressOf = ({ gatewayKey }: Party, name = agent): string =>
    formatAddress({ relay: tap.url, gatewayKey, agent: name });
  try {
    const session = await openSessionWith(
      choice.gateways.map((index) => addressOf(gateways[index] as Party)),
      { data: mkdtempSync(join(folder, 'client-')), onWarning() {}, ...(choice.hub && { via: addressOf(hub, '') }) },
      { openLink: openLocalLink, oneShot: true },
    );
    const transport = (index: number): Promise<Transport> => {
      const address = addressOf(gateways[index] as Party);
      return session.transport.create(address, cardAt(address));
    };
    return await use({ events: tap.events, transport }).finally(() => session.destroy());
  } finally {
    await tap.close();
  }
}

/** Puts the registry at the first of `count` gateways and shares the agents among the rest, so each call changes gateway. */
export function gatewayOf(peer: string, count: number): number {
  return peer === 'registry' ? 0 : 1 + (Number(/\d+/.exec(peer)?.[0] ?? 0) % (count - 1));
}
