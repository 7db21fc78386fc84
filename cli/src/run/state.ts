/** The commands that need no more than a gateway's store, and the way in for those that do more with it. */
import { setTimeout as sleep } from 'node:timers/promises';
import { checkRole, type GatewayState, moveState, openState, readPublished, stateSchema } from '@tacet/gateway/state';
import { readLog } from '@tacet/gateway/transparency';
import { createLogger } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { formatAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Invocation, Run } from '../command.ts';
import { printJson } from '../output.ts';

/** Opens the gateway's store that the `STATE` flags name, for the length of `work`. */
export async function withState<T>(
  invocation: Invocation,
  work: (state: GatewayState) => Promise<T>,
  options?: { create: boolean },
): Promise<T> {
  const state = await openState(await invocation.settings(stateSchema), createLogger('warn'), options);
  try {
    return await work(state);
  } finally {
    await state.close();
  }
}

export const address: Run = async (invocation) => {
  const [agent = ''] = invocation.args;
  const { relayUrl } = await invocation.settings(z.object({ relayUrl: z.url({ protocol: /^https?$/ }).optional() }));
  const read = withState(
    invocation,
    async ({ store, identity }) => {
      const published = await readPublished(store);
      const endpoint = published?.endpoints?.includes(agent) ? await awaitEndpointKey(store, agent) : undefined;
      const series = (await readLog({ store, identity }, 'keys'))?.name.series;
      return { published, gatewayKey: identity.publicKey, endpoint, series };
    },
    { create: false },
  );
  const { published, ...named } = await read;
  if (published?.endpoint) {
    const advice = 'Its gateway has the address. For the key in which that must end, run `tacet endpoint key`.';
    throw new TacetError('CONFIG_ERROR', `This is an endpoint's folder. ${advice}`);
  }
  if (!published) throw new TacetError('CONFIG_ERROR', 'No gateway has run on this store yet. Start one first.');
  if (published.hub && agent)
    throw new TacetError('UNKNOWN_AGENT', 'This is a hub, which has no agents. Leave the name out.');
  if (!published.hub && !agent) {
    throw new TacetError('CONFIG_ERROR', `Name one of the gateway's agents: ${published.agents.join(', ')}.`);
  }
  if (!published.hub && !published.agents.includes(agent)) {
    throw new TacetError(
      'UNKNOWN_AGENT',
      `The gateway has no agent named ${agent}. It has: ${published.agents.join(', ')}.`,
    );
  }
  const relay = new URL(relayUrl ?? published.relayUrl).href;
  console.log(formatAddress({ relay, agent, witnesses: published.witnesses, ...named }));
};

/** Waits a little, since a gateway and an endpoint are often started together. */
async function awaitEndpointKey(store: GatewayState['store'], agent: string): Promise<string> {
  const { keyUnknown, readEndpointKey } = await import('@tacet/gateway/forwarder');
  for (const deadline = Date.now() + 3000; Date.now() < deadline; await sleep(100)) {
    const key = await readEndpointKey(store, agent);
    if (key) return key;
  }
  throw keyUnknown(agent);
}

export const endpointKey: Run = async (invocation) => {
  const print = async ({ store, identity }: GatewayState): Promise<void> => {
    checkRole(await readPublished(store), 'endpoint');
    console.log(identity.publicKey);
  };
  await withState(invocation, print, { create: false });
};

export const cardExport: Run = async (invocation) => {
  const [agent = ''] = invocation.args;
  const { exportCard } = await import('@tacet/gateway/cards');
  const print = async ({ store, identity }: GatewayState): Promise<void> => {
    const published = await readPublished(store);
    if (!published?.agents.includes(agent)) {
      const names = published?.agents.join(', ') || 'none';
      throw new TacetError('UNKNOWN_AGENT', `The gateway has no agent named "${agent}". Its agents are: ${names}.`);
    }
    if (published.endpoint || published.endpoints?.includes(agent)) {
      throw new TacetError(
        'CONFIG_ERROR',
        'The card of an agent with an endpoint comes sealed. Fetch it with `tacet card`.',
      );
    }
    const series = (await readLog({ store, identity }, 'keys'))?.name.series;
    const address = formatAddress({
      relay: published.relayUrl,
      gatewayKey: identity.publicKey,
      witnesses: published.witnesses,
      series,
      agent,
    });
    printJson(await exportCard(store, agent, address));
  };
  await withState(invocation, print, { create: false });
};

// Not strict, so that --config can name the gateway's own file.
const migrateSchema = stateSchema.extend({ redis: z.string(), json: flag.default(false) });

export const migrate: Run = async (invocation) => {
  const { json, ...settings } = await invocation.settings(migrateSchema);
  const result = await moveState(settings, createLogger('warn'));
  if (json) return printJson(result);
  console.log(
    result.moved
      ? `Moved ${result.entries} entries and ${result.logs} logs into Redis.`
      : 'This store is in Redis already. Nothing was changed.',
  );
  console.error('Start each node with --redis, and with a copy of the same identity file.');
};
