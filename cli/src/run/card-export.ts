import { exportCard } from '@tacet/gateway/cards';
import { openState, readPublished, stateSchema } from '@tacet/gateway/state';
import { createLogger } from '@tacet/runtime/log';
import { formatAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { Invocation } from '../command.ts';
import { printJson } from '../output.ts';

export async function cardExport({ args: [agent = ''], settings }: Invocation): Promise<void> {
  const { store, identity, close } = await openState(await settings(stateSchema), createLogger('warn'), {
    create: false,
  });
  try {
    const published = await readPublished(store);
    if (!published?.agents.includes(agent)) {
      const names = published?.agents.join(', ') || 'none';
      throw new TacetError('UNKNOWN_AGENT', `The gateway has no agent named "${agent}". Its agents are: ${names}.`);
    }
    const address = formatAddress({ relay: published.relayUrl, gatewayKey: identity.publicKey, agent });
    printJson(await exportCard(store, agent, address));
  } finally {
    await close();
  }
}
