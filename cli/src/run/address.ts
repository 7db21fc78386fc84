import { readPublished } from '@tacet/gateway/state';
import { formatAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { withState } from './state.ts';

export const address: Run = async (invocation) => {
  const [agent = ''] = invocation.args;
  const { relayUrl } = await invocation.settings(z.object({ relayUrl: z.url({ protocol: /^https?$/ }).optional() }));
  const read = withState(
    invocation,
    async ({ store, identity }) => ({ published: await readPublished(store), gatewayKey: identity.publicKey }),
    { create: false },
  );
  const { published, gatewayKey } = await read;
  if (!published) throw new TacetError('CONFIG_ERROR', 'No gateway has run on this store yet. Start one first.');
  if (!published.agents.includes(agent)) {
    throw new TacetError(
      'UNKNOWN_AGENT',
      `The gateway has no agent named ${agent}. It has: ${published.agents.join(', ')}.`,
    );
  }
  console.log(formatAddress({ relay: new URL(relayUrl ?? published.relayUrl).href, gatewayKey, agent }));
};
