import { type GatewayOptions, startGateway } from '@tacet/gateway';
import { type HubOptions, hubSchema, startHub } from '@tacet/gateway/hub';
import { openState } from '@tacet/gateway/state';
import { addAccount } from '@tacet/gateway/tokens';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import { parseAddress } from '@tacet/shared/directory';
import { startExpressAgent } from './express-agent.ts';
import { scratchDir } from './scratch.ts';
import { freePort } from './stack.ts';

type Changes = Partial<GatewayOptions> | ((agentUrl: string) => Partial<GatewayOptions>);

/**
 * An SDK agent named `demo` behind several gateways, a hub in front of those, and a relay in front of the hub. The
 * gateways' own relay does not exist, so a call that went around the hub would fail.
 */
export async function startHubStack(each: Changes[] = [{}], hubChanges: Partial<HubOptions> = {}) {
  const agent = await startExpressAgent();
  const relayUrl = `http://127.0.0.1:${await freePort()}/ohttp`;
  const gateways = await Promise.all(
    each.map(async (changes) => {
      const usual = { data: scratchDir(), agents: { demo: agent.url }, relayUrl, tokens: 'off', tick: 96 } as const;
      const options = { ...usual, ...(typeof changes === 'function' ? changes(agent.url) : changes) };
      const gateway = await startGateway(options);
      const address = gateway.address('demo');
      const { gatewayKey } = parseAddress(address);
      const account = async (name: string, settings?: Parameters<typeof addAccount>[2]) => {
        const state = await openState(options, silentLogger);
        return addAccount(state.store, name, settings).finally(() => state.close());
      };
      return {
        ...gateway,
        options,
        address,
        gatewayKey,
        entry: `${gateway.url}#gateway=${gatewayKey}`,
        addAccount: account,
      };
    }),
  );
  const relayOptions = { clientRate: 0, cacheFloor: 0 };
  const relay = await startRelay({ ...relayOptions, gateway: agent.url, trunk: false });
  const hubOptions = {
    data: scratchDir(),
    relayUrl: `${relay.url}/ohttp`,
    gateways: gateways.map(({ entry }) => entry),
    tick: 40,
    // Long, so that a loaded machine's answers are in time.
    hold: 320,
    linkRate: 2,
    ...hubChanges,
  } satisfies HubOptions;
  const hub = await startHub(hubOptions);
  relay.reload({ ...relayOptions, gateway: hub.url });
  return {
    agent,
    gateways,
    hub,
    hubOptions,
    relay,
    via: hub.address,
    reload: (changes: Partial<HubOptions>) => hub.reload(hubSchema.parse({ ...hubOptions, ...changes })),
    async close() {
      await relay.close();
      await hub.close();
      await Promise.all(gateways.map((gateway) => gateway.close()));
      await agent.close();
    },
  };
}
