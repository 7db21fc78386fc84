import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode } from '@tacet/shared/errors';
import type { GatewayClient } from '../calls/gateway.ts';

/** How long a server waits for its other gateways once one has answered. Within it, a fault in the settings stops the start. */
const GRACE_MS = 2000;

/**
 * Makes the first try at each link and wallet, and leaves any fault with its client. `gateways` has each one's hub.
 * With `leavesLate`, one that is silent goes on opening after this resolves, and keeps no other from being called.
 */
export async function openAll(
  hubs: readonly GatewayClient[],
  gateways: ReadonlyMap<GatewayClient, GatewayClient | undefined>,
  leavesLate: boolean,
): Promise<void> {
  const out = new Map<GatewayClient, Promise<void>>();
  const track = (client: GatewayClient, opening: Promise<void>): Promise<void> => {
    const settle = (): void => void out.delete(client);
    out.set(client, opening);
    opening.then(settle, settle);
    return opening;
  };
  for (const hub of hubs)
    track(
      hub,
      hub.openLink().then(() => hub.openWallet()),
    );
  const tries = [...gateways].map(([client, hub]) =>
    track(
      client,
      Promise.allSettled([hub && out.get(hub)]).then(() => client.openLink()),
    ),
  );
  const all = Promise.allSettled(out.values());
  const grace = (): Promise<unknown> =>
    Promise.any(tries).then(
      () => sleep(GRACE_MS, undefined, { ref: false }),
      () => all,
    );
  await (leavesLate ? Promise.race([all, grace()]) : all);

  const late = new Map(out);
  for (const [client, opening] of late) client.openLate(opening);
  const wallets = [...gateways.keys()]
    .filter((client) => !late.has(client))
    .map((client) =>
      client.openWallet().catch((fault) => {
        // Whose a common account is cannot be told until every gateway has said whether it wants tokens.
        if (late.size > 0 && hasCode(fault, 'GATEWAY_UNREACHABLE')) client.openLate(all);
      }),
    );
  await Promise.all(wallets);
}
