import { type Link, openLocalLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import type { CellShape, Directory } from '@tacet/shared/directory';
import { unpacedCall } from '../../rig/unpaced-call.ts';
import { currentKey } from './bare-fetch.ts';

/** A client that is about to be stocked: its data folder, and its account's secret and quota. */
export interface Newcomer {
  readonly data: string;
  readonly account: string;
  readonly count: number;
}

/** Works on the wallets of a live run's clients before they start. */
export interface Stocker {
  readonly directory: Directory;
  /** Draws the account's tokens, as `tacet tokens fetch` does. */
  stock(client: Newcomer): Promise<void>;
  /** Takes tokens from a stocked folder, for a client that has no wallet. */
  take(data: string, agents: readonly string[]): Promise<(Uint8Array | undefined)[]>;
  close(): Promise<void>;
}

export async function openStocker(gatewayUrl: string, gatewayKey: string, cell: CellShape): Promise<Stocker> {
  const asleep = await openLocalLink({ relays: [gatewayUrl], gatewayKey, profile: 'interactive' });
  const key = currentKey(asleep.directory);
  const link: Link = {
    ...asleep,
    wake: async () => {},
    call: (request) => unpacedCall(gatewayUrl, () => ({ key, cell }), request),
  };
  return {
    directory: link.directory,
    async stock({ data, account, count }): Promise<void> {
      const wallet = await openWallet(link, { data, gatewayKey, account, oneShot: true });
      await wallet.refill(count).finally(() => wallet.close());
    },
    async take(data, agents): ReturnType<Stocker['take']> {
      const wallet = await openWallet(link, { data, gatewayKey, oneShot: true });
      return Promise.all(agents.map((agent) => wallet.take(agent, 'SendMessage'))).finally(() => wallet.close());
    },
    close: () => asleep.destroy(),
  };
}
