/** An ordinary gateway with the demo agent behind it, whose operator also reads its keys. */
import { startGateway } from '@tacet/gateway';
import { openSchedule, readSchedule, SealFolder } from '@tacet/gateway/keys';
import { type GatewayState, openState } from '@tacet/gateway/state';
import { addAccount } from '@tacet/gateway/tokens';
import { silentLogger } from '@tacet/runtime/log';
import { type CellShape, parseAddress } from '@tacet/shared/directory';
import { startDemoAgent } from '../../agent/index.ts';
import { Cleanup } from '../../rig/index.ts';
import { serveThread } from '../../rig/threads.ts';

/** A wallet draws in the first half of a period, so with this one every wallet does so while its long calls are open. */
const PERIOD_MS = 180_000;

/**
 * A period of about that length which has just begun. In one that was nearly over, wallets would have no time to draw
 * for the next, and would start it empty.
 */
function freshPeriod(now: number): string {
  let periodMs = PERIOD_MS;
  while (now % periodMs > 1000) periodMs++;
  return `${periodMs}ms`;
}

interface CuriousOptions {
  readonly data: string;
  readonly cell: CellShape;
  /** Each is the name of an agent and of an account. */
  readonly names: readonly string[];
}

export interface CuriousGateway {
  readonly gatewayUrl: string;
  readonly gatewayKey: string;
  readonly secrets: readonly string[];
}

export class CuriousOperator {
  readonly #cleanup = new Cleanup();
  #state: GatewayState | undefined;

  async start({ data, cell, names }: CuriousOptions): Promise<CuriousGateway> {
    const agent = this.#cleanup.own(await startDemoAgent({ record: false }));
    const period = freshPeriod(Date.now());
    const gateway = await startGateway({
      data,
      port: 0,
      agents: Object.fromEntries(names.map((name) => [name, agent.url])),
      // Each client reaches the relay through a tap of its own, so no one address is right.
      relayUrl: 'https://relay.invalid/ohttp',
      keyPeriod: period,
      voucherPeriod: period,
      tick: cell.tickMs,
      cellUp: cell.up,
      cellDown: cell.down,
    });
    this.#cleanup.own(gateway);
    const state = this.#cleanup.own(await openState({ data }, silentLogger));
    this.#state = state;
    const secrets = await Promise.all(names.map((name) => addAccount(state.store, name)));
    const { gatewayKey } = parseAddress(gateway.address(names[0] as string));
    return { gatewayUrl: gateway.url, gatewayKey, secrets };
  }

  /** The private keys that open cells now. */
  async keys(): Promise<{ keyId: number; secretKey: Uint8Array }[]> {
    const state = this.#state as GatewayState;
    const [seal] = await new SealFolder(state.data).read();
    const periods = openSchedule(await readSchedule(state), seal)?.periods ?? [];
    return periods.map(({ keyId, secretKey }) => ({ keyId, secretKey }));
  }

  async close(): Promise<void> {
    await this.#cleanup.stop();
  }
}

serveThread(new CuriousOperator());
