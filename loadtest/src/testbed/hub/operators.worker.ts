/** Several operators' gateways with scripted agents, a hub before them, and a relay before all of those. */
import { join } from 'node:path';
import { startGateway } from '@tacet/gateway';
import { startHub } from '@tacet/gateway/hub';
import { openSchedule, readSchedule, SealFolder } from '@tacet/gateway/keys';
import { openState } from '@tacet/gateway/state';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { decodeCell, decodeFrame } from '@tacet/shared/call';
import { type CellShape, parseAddress } from '@tacet/shared/directory';
import { decodeHubRequest } from '@tacet/shared/hub';
import { GatewayKey } from '@tacet/shared/ohttp';
import type { PemCertificate } from '../../rig/certificate.ts';
import { Cleanup } from '../../rig/index.ts';
import { serveThread } from '../../rig/threads.ts';
import { startTap, type Tap, type TapEvent } from '../../tap/index.ts';
import { type RecordedCell, watchDoor } from '../insiders/door.ts';
import { ScriptedAgents } from '../live/agents.ts';
import type { Workflow } from '../model.ts';
import { groupBy } from '../numbers.ts';
import { hubCellFor } from '../simulate/hub.ts';

export interface HubOperatorOptions {
  readonly folder: string;
  readonly certificate: PemCertificate;
  /** The shape of the gateways' cells. */
  readonly cell: CellShape;
  /** One for each gateway: its round trip from the hub, and from the relay. */
  readonly tripsMs: readonly number[];
  /** Every gateway has agents of these names. */
  readonly agents: readonly string[];
  readonly linkRate?: number;
}

/** A gateway or the hub, and the relay's URL for it. */
export interface Party {
  readonly gatewayKey: string;
  readonly relay: string;
}

export interface HubParties {
  readonly hub: Party;
  readonly gateways: readonly Party[];
  /** Of the agents, without tacet. */
  readonly directUrl: string;
}

/** When the cells of one call came to the hub. Only the gateway's keys show that they are one call, and to which agent. */
export interface CallAtHub {
  readonly gateway: number;
  readonly agent: string;
  readonly cells: readonly number[];
}

export interface HubLog {
  readonly calls: readonly CallAtHub[];
  /** What crossed the hub's link to each gateway. */
  readonly links: readonly (readonly TapEvent[])[];
}

/** Each client reaches the relay through a tap of its own, so no one URL is right. No key is erased during a run. */
const COMMON = { relayUrl: 'https://relay.invalid/ohttp', keyPeriod: '7d' } as const;

type CellOpener = (sealed: Uint8Array) => Uint8Array;

/** Opens cells with the private keys in a gateway's or a hub's folder. */
async function openerOf(data: string): Promise<CellOpener> {
  const state = await openState({ data }, silentLogger);
  const [seal] = await new SealFolder(state.data).read();
  const periods = openSchedule(await readSchedule(state).finally(() => state.close()), seal)?.periods ?? [];
  const keys = new Map(periods.map(({ keyId, secretKey }) => [keyId, new GatewayKey(keyId, secretKey)]));
  return (sealed) => decodeCell('up', (keys.get(sealed[0] as number) as GatewayKey).open(sealed).plaintext);
}

export class HubOperators {
  readonly #agents = new ScriptedAgents();
  readonly #cleanup = new Cleanup();
  #gateways: { data: string; gatewayKey: string; link: Tap }[] = [];
  #hub: { data: string; cells: readonly RecordedCell[] } = { data: '', cells: [] };

  async start({ folder, certificate, cell, tripsMs, agents, linkRate }: HubOperatorOptions): Promise<HubParties> {
    const own = this.#cleanup.own.bind(this.#cleanup);
    const shaped = ({ tickMs, up, down }: CellShape): object => ({ tick: tickMs, cellUp: up, cellDown: down });
    const { inner, outer } = await this.#agents.listen(certificate);
    const served = { agents: Object.fromEntries(agents.map((name) => [name, inner])), tokens: 'off' } as const;
    const gateways = await Promise.all(
      tripsMs.map(async (tripMs, index) => {
        const data = join(folder, `gateway-${index}`);
        const gateway = own(await startGateway({ ...COMMON, ...shaped(cell), ...served, data }));
        const tap = async (): Promise<Tap> => own(await startTap({ target: gateway.url, delayMs: tripMs / 2 }));
        const { gatewayKey } = parseAddress(gateway.address(agents[0] as string));
        return { data, gatewayKey, link: await tap(), fromRelay: await tap() };
      }),
    );
    const data = join(folder, 'hub');
    const entries = gateways.map(({ link, gatewayKey }) => `${link.url}#gateway=${gatewayKey}`);
    const hub = own(await startHub({ ...COMMON, ...shaped(hubCellFor(cell)), data, gateways: entries, linkRate }));
    const door = own(await watchDoor(hub.url));
    this.#gateways = gateways;
    this.#hub = { data, cells: door.cells };

    const direct = Object.fromEntries(gateways.map(({ fromRelay }, index) => [`gateway-${index}`, fromRelay.url]));
    // Every client comes from one address, so a limit for each address would be a limit on the crowd.
    const relay = own(await startRelay({ gateways: { hub: door.url, ...direct }, clientRate: 0 }));
    return {
      hub: { gatewayKey: parseAddress(hub.address).gatewayKey, relay: `${relay.url}/ohttp/hub` },
      gateways: gateways.map(({ gatewayKey }, index) => ({ gatewayKey, relay: `${relay.url}/ohttp/gateway-${index}` })),
      directUrl: outer,
    };
  }

  async expect(workflow: Workflow): Promise<string[]> {
    return this.#agents.expect(workflow);
  }

  async log(): Promise<HubLog> {
    const openOuter = await openerOf(this.#hub.data);
    const inner = await Promise.all(this.#gateways.map(({ data }) => openerOf(data)));
    const frames = this.#hub.cells.flatMap(({ at, sealed }) => {
      const content = openOuter(sealed);
      const request = content.length > 0 ? decodeHubRequest(content) : undefined;
      if (request?.kind !== 'cell') return [];
      const gateway = this.#gateways.findIndex(({ gatewayKey }) => gatewayKey === request.gatewayKey);
      const frame = decodeFrame((inner[gateway] as CellOpener)(request.cell));
      return frame ? [{ at, gateway, ...frame }] : [];
    });
    const calls = [...groupBy(frames, ({ callId }) => Buffer.from(callId).toString('hex')).values()].flatMap((own) => {
      const first = own.find(({ opening }) => opening);
      if (!first?.opening) return [];
      return [{ gateway: first.gateway, agent: first.opening.agent, cells: own.map(({ at }) => at) }];
    });
    return { calls, links: this.#gateways.map(({ link }) => link.events) };
  }

  async close(): Promise<void> {
    await this.#cleanup.stop();
  }
}

serveThread(new HubOperators());
