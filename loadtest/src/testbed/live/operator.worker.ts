/** The operator's side of a live run: the agents, the gateway, and the drawing of everyone's tokens. */
import { mkdtemp } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { startGateway } from '@tacet/gateway';
import { openState } from '@tacet/gateway/state';
import type { Store } from '@tacet/gateway/store';
import { addAccount } from '@tacet/gateway/tokens';
import { silentLogger } from '@tacet/runtime/log';
import { type CellShape, type Directory, parseAddress } from '@tacet/shared/directory';
import type { PemCertificate } from '../../rig/certificate.ts';
import { Cleanup } from '../../rig/index.ts';
import { serveThread } from '../../rig/threads.ts';
import type { SeenCall, Workflow } from '../model.ts';
import { ScriptedAgents } from './agents.ts';
import { type Newcomer, openStocker, type Stocker } from './stocker.ts';

interface OperatorOptions {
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
  readonly stocker: Stocker;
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
    const stocker = this.#cleanup.own(await openStocker(gateway.url, gatewayKey, cell));
    this.#running = { folder, store: state.store, stocker };
    return { directUrl: outer, gatewayUrl: gateway.url, gatewayKey, directory: stocker.directory };
  }

  /** Gives a new client a data folder, and if it needs tokens an account of its own. */
  async enrol(count: number): Promise<Newcomer> {
    const { folder, store } = this.#running as Running;
    const data = await mkdtemp(join(folder, 'client-'));
    return { data, count, account: count > 0 ? await addAccount(store, basename(data), { quota: count }) : '' };
  }

  stock(client: Newcomer): Promise<void> {
    return (this.#running as Running).stocker.stock(client);
  }

  tokens(data: string, agents: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    return (this.#running as Running).stocker.take(data, agents);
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
