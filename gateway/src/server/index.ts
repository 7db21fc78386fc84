/** A whole gateway: the state, the keys, the back half, and the front half, which listens last. */
import type { Logger } from '@tacet/runtime/log';
import { listenerSettings } from '@tacet/runtime/net';
import { type Reloadable, refuseRestart, restartKeys } from '@tacet/runtime/reload';
import { formatAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { oneAtATime } from '@tacet/shared/steps';
import { z } from 'zod';
import { assemble } from '../assemble.ts';
import { agentName, BACK_RELOADS, backSchema, startBack } from '../back/index.ts';
import { checkNames, startForwarder } from '../forwarder/index.ts';
import { endpointEntry } from '../forwarder/settings.ts';
import { ACCESS_RELOADS, readAccess } from '../front/edge/access.ts';
import { type Front, startFront } from '../front/index.ts';
import { KeyLog } from '../front/keys/index.ts';
import { edgeSettingsOf, frontSchema, openRing } from '../front/settings.ts';
import { checkRole, openState, readPublished, stateSchema, writePublished } from '../state/index.ts';
import { witnessKeys } from '../transparency/settings.ts';

const { agents, ...back } = backSchema.shape;
const { workers, drainTimeout, ...front } = frontSchema.shape;

/** The keys are in the order in which the reference lists them. */
export const gatewaySchema = z.strictObject({
  ...stateSchema.shape,
  ...listenerSettings,
  agents,
  endpoints: z
    .record(agentName, endpointEntry)
    .default({})
    .describe('Agents that have an endpoint, by name. The gateway passes their calls on unread.'),
  ...front,
  ...back,
  workers,
  drainTimeout,
});

export type GatewayOptions = z.input<typeof gatewaySchema>;
export type GatewayConfig = z.output<typeof gatewaySchema>;

const RELOADS: Reloadable<GatewayConfig> = {
  ...ACCESS_RELOADS,
  ...BACK_RELOADS,
  endpoints: 'always',
  scopes: 'always',
  drainTimeout: 'always',
};

export interface Gateway<Settings = GatewayOptions> extends Omit<Front, 'configure'> {
  /**
   * Takes new settings, whole, and reads their files again. Open calls end as they began. If anything is wrong, or a
   * change needs a restart, it rejects and changes nothing.
   */
  reload(settings: Settings): Promise<void>;
  /** An agent's address: all that a client needs to call it. Throws for one whose endpoint has never answered. */
  address(agent: string): string;
}

export function serveGateway(config: GatewayConfig, logger: Logger): Promise<Gateway<GatewayConfig>> {
  return assemble(async (own, close) => {
    checkNames(config);
    const listener = edgeSettingsOf(config);
    const state = own(await openState(config, logger, { serve: true }));
    const { store, identity, redis } = state;
    const [relay, gatewayKey] = [new URL(config.relayUrl).href, identity.publicKey];
    const publish = ({ agents, endpoints, scopes } = config): Promise<void> =>
      writePublished(store, {
        relayUrl: relay,
        agents: Object.keys({ ...agents, ...endpoints }),
        endpoints: Object.keys(endpoints),
        scopes: [...new Set(['all', ...Object.keys(scopes)])],
        witnesses: witnessKeys(config),
      });
    const published = await readPublished(store);
    checkRole(published, 'gateway');
    // A first start has its addresses at once. A later one may yet fail beside a gateway that is running.
    if (!published) await publish();

    const ring = own(await openRing(config, state, logger));
    const keyLog = own(await KeyLog.open(ring, { store, identity, config, logger }));
    const address = (agent: string, endpoint?: string): string =>
      formatAddress({ relay, gatewayKey, agent, endpoint, ...keyLog.named });
    const back = own(await startBack({ config, store, redis, identity, ring, address, logger }));
    const service = own(await startForwarder({ config, back, store, identity, address, logger }));
    const { configure, ...front } = own(await startFront({ config, listener, state, ring, keyLog, service, logger }));
    await publish();

    const inTurn = oneAtATime();
    let closing = false;
    own({
      close(): Promise<void> {
        closing = true;
        return inTurn(() => {});
      },
    });
    const reload = (next: GatewayConfig): Promise<void> =>
      inTurn(async () => {
        if (closing) throw new TacetError('GATEWAY_STOPPING', 'The gateway has stopped.');
        refuseRestart(restartKeys(config, next, RELOADS).filter((key) => key in gatewaySchema.shape));
        const access = readAccess(next);
        await service.reload(next, () => back.reload(next));
        await configure(next, access);
        await publish(next).catch(() => logger.warn('The store is down, so `tacet address` lists the earlier agents.'));
      });
    return {
      ...front,
      address: (agent) => address(agent, service.keyOf(agent)),
      reload,
      close,
      drain: () => front.drain().then(close),
    };
  });
}
