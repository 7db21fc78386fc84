/** A whole gateway: the state, the keys, the back half, and the front half, which listens last. */
import type { Logger } from '@tacet/runtime/log';
import { listenerSettings } from '@tacet/runtime/net';
import { formatAddress } from '@tacet/shared/directory';
import { z } from 'zod';
import { assemble } from '../assemble.ts';
import { backSchema, startBack } from '../back/index.ts';
import { type Front, startFront } from '../front/index.ts';
import { edgeSettingsOf, frontSchema, openRing } from '../front/settings.ts';
import { checkRole, openState, readPublished, stateSchema, writePublished } from '../state/index.ts';

const { agents, ...back } = backSchema.shape;
const { workers, drainTimeout, ...front } = frontSchema.shape;

/** The keys are in the order in which the reference lists them. */
export const gatewaySchema = z.strictObject({
  ...stateSchema.shape,
  ...listenerSettings,
  agents,
  ...front,
  ...back,
  workers,
  drainTimeout,
});

export type GatewayOptions = z.input<typeof gatewaySchema>;
export type GatewayConfig = z.output<typeof gatewaySchema>;

export interface Gateway extends Front {
  /** An agent's address: all that a client needs to call it. */
  address(agent: string): string;
}

export function serveGateway(config: GatewayConfig, logger: Logger): Promise<Gateway> {
  return assemble(async (own, close) => {
    const listener = edgeSettingsOf(config);
    const state = own(await openState(config, logger, { serve: true }));
    const { store, identity, redis } = state;
    const [relay, gatewayKey] = [new URL(config.relayUrl).href, identity.publicKey];
    const address = (agent: string): string => formatAddress({ relay, gatewayKey, agent });
    const publish = (): Promise<void> => writePublished(store, { relayUrl: relay, agents: Object.keys(config.agents) });
    const published = await readPublished(store);
    checkRole(published, 'gateway');
    // A first start has its addresses at once. A later one may yet fail beside a gateway that is running.
    if (!published) await publish();

    const ring = own(await openRing(config, state, logger));
    const service = own(await startBack({ config, store, redis, identity, ring, address, logger }));
    const front = own(await startFront({ config, listener, state, ring, service, logger }));
    await publish();
    return { ...front, address, close, drain: () => front.drain().then(close) };
  });
}
