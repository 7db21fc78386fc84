/** The operator's side of a live run: the agents, the gateway, and the drawing of everyone's tokens. */
import { mkdtemp } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { type Link, openLocalLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { startGateway } from '@tacet/gateway';
import { openState } from '@tacet/gateway/state';
import type { Store } from '@tacet/gateway/store';
import { addAccount } from '@tacet/gateway/tokens';
import { silentLogger } from '@tacet/runtime/log';
import { type CellShape, type Directory, parseAddress } from '@tacet/shared/directory';
import type { PemCertificate } from '../../rig/certificate.ts';
import { Cleanup } from '../../rig/index.ts';
import { serveThread } from '../../rig/threads.ts';
import { unpacedCall } from '../../rig/unpaced-call.ts';
import type { SeenCall, Workflow } from '../model.ts';
import { ScriptedAgents } from './agents.ts';
import { currentKey } from './bare-fetch.ts';

export interface OperatorOptions {
  readonly folder: string;
  readonly certificate: PemCertificate;
  readonly agents: readonly string[];
  readonly cell: CellShape;
}

export interface Operated {
  readonly directUrl: string;
  readonly gatewayUrl: string;
  readonly gatewayKey: string;
  readonly directory: Directory;
}

interface Running {
  readonly folder: string;
  readonly store: Store;
  readonly link: Link;
  readonly gatewayKey: string;
}

export class Operator {
  readonly #agents = new ScriptedAgents();
  readonly #cleanup = new Cleanup();
  #running: Running | undefined;

  async start({ folder, certificate, agents, cell }: OperatorOptions): Promise<Operated> {
    const { inner, outer } = await this.#agents.listen(certificate);
    const data = join(folder, 'gateway');
    const gateway = await startGateway(
      {
        data,
        port: 0,
        agents: Object.fromEntries(agents.map((name) => [name, inner])),
        // Each client reaches the relay through a tap of its own, so no one address is right.
        relayUrl: 'https://relay.invalid/ohttp',
        minProfile: 'bare',
        keyPeriod: '7d',
        tick: cell.tickMs,
        cellUp: cell.up,
        cellDown: cell.down,
      },
      { logger: silentLogger },
    );
    this.#cleanup.own(gateway);
    const state = this.#cleanup.own(await openState({ data }, silentLogger));

    const { gatewayKey } = parseAddress(gateway.address(agents[0] as string));
    const asleep = await openLocalLink({ relays: [gateway.url], gatewayKey, profile: 'interactive' });
    this.#cleanup.defer(() => asleep.destroy());
    const key = currentKey(asleep.directory);
    const link: Link = {
      ...asleep,
      wake: async () => {},
      call: (request) => unpacedCall(gateway.url, () => ({ key, cell }), request),
    };
    this.#running = { folder, store: state.store, link, gatewayKey };
    return { directUrl: outer, gatewayUrl: gateway.url, gatewayKey, directory: link.directory };
  }

  /** Resolves to a new client's data folder, with `count` tokens drawn on its own account as `tacet tokens fetch` does. */
  async stock(count: number): Promise<string> {
    const { folder, store, link, gatewayKey } = this.#running as Running;
    const data = await mkdtemp(join(folder, 'client-'));
    if (count === 0) return data;
    const account = await addAccount(store, basename(data), { quota: count });
    const wallet = await openWallet(link, { data, gatewayKey, account, oneShot: true });
    await wallet.refill(count).finally(() => wallet.close());
    return data;
  }

  /** Takes tokens from a stocked folder, for a client that has no wallet. */
  async tokens(data: string, agents: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const { link, gatewayKey } = this.#running as Running;
    const wallet = await openWallet(link, { data, gatewayKey, oneShot: true });
    return Promise.all(agents.map((agent) => wallet.take(agent, 'SendMessage'))).finally(() => wallet.close());
  }

  async expect(workflow: Workflow): Promise<string[]> {
    return this.#agents.expect(workflow);
  }

  async collect(requests: readonly string[]): Promise<SeenCall[]> {
    return this.#agents.collect(requests);
  }

  async close(): Promise<void> {
    await this.#cleanup.stop();
  }
}

serveThread(new Operator());
