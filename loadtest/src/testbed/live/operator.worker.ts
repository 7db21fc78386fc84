/** The operator's side of a live run: the agents, the gateway, and the drawing of everyone's tokens. */
import { join } from 'node:path';
import { openLocalLink } from '@tacet/client/link';
import { openWallet, type Wallet } from '@tacet/client/tokens';
import { startGateway } from '@tacet/gateway';
import { openState } from '@tacet/gateway/state';
import { addAccount } from '@tacet/gateway/tokens';
import { silentLogger } from '@tacet/runtime/log';
import { type CellShape, type Directory, parseAddress } from '@tacet/shared/directory';
import type { Call, SeenCall } from '../model.ts';
import { ScriptedAgents } from './agents.ts';
import type { Certificate } from './certificate.ts';
import { type Deal, openDealer } from './dealer.ts';
import { serveRemote } from './remote.ts';

export interface OperatorOptions {
  readonly folder: string;
  readonly certificate: Certificate;
  readonly agents: readonly string[];
  readonly cell: CellShape;
  /** How many the clients will spend. */
  readonly tokens: number;
}

export interface Operated {
  readonly directUrl: string;
  readonly gatewayUrl: string;
  readonly gatewayKey: string;
  readonly directory: Directory;
}

type OpenWallet = (data: string) => Promise<Wallet>;

export class Operator {
  readonly #agents = new ScriptedAgents();
  readonly #closers: (() => Promise<void>)[] = [];
  #open: OpenWallet | undefined;
  #deal: Deal | undefined;

  async start({ folder, certificate, agents, cell, tokens }: OperatorOptions): Promise<Operated> {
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
    this.#closers.push(() => gateway.close());
    const state = await openState({ data }, silentLogger);
    this.#closers.push(() => state.close());
    const account = await addAccount(state.store, 'testbed', { quota: Number.MAX_SAFE_INTEGER });

    const { gatewayKey } = parseAddress(gateway.address(agents[0] as string));
    const link = await openLocalLink({ relays: [gateway.url], gatewayKey, profile: 'interactive' });
    this.#closers.push(() => link.destroy());
    const wallet = join(folder, 'client');
    const opened = await openWallet(link, { data: wallet, gatewayKey, account, oneShot: true });
    this.#closers.push(() => opened.close());
    await opened.refill(tokens);
    this.#open = (own) => openWallet(link, { data: own, gatewayKey });
    this.#deal = await openDealer(wallet);
    return { directUrl: outer, gatewayUrl: gateway.url, gatewayKey, directory: link.directory };
  }

  async deal(count: number): Promise<string> {
    return (this.#deal as Deal)(count);
  }

  /** For a client that has no wallet. */
  async tokens(agents: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const wallet = await (this.#open as OpenWallet)(await this.deal(agents.length));
    return Promise.all(agents.map((agent) => wallet.take(agent, 'SendMessage'))).finally(() => wallet.close());
  }

  async expect(calls: readonly Call[]): Promise<string[]> {
    return this.#agents.expect(calls);
  }

  async collect(keys: readonly string[]): Promise<SeenCall[]> {
    return this.#agents.collect(keys);
  }

  async close(): Promise<void> {
    for (const close of this.#closers.toReversed()) await close();
  }
}

serveRemote(new Operator());
