import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { type GatewayOptions, startGateway } from '@tacet/gateway';
import { openState } from '@tacet/gateway/state';
import { addAccount } from '@tacet/gateway/tokens';
import { type RelayOptions, startRelay } from '@tacet/relay';
import { type Logger, silentLogger } from '@tacet/runtime/log';
import { parseAddress } from '@tacet/shared/directory';
import { startExpressAgent } from './express-agent.ts';
import { scratchDir } from './scratch.ts';

/** The lane that sleeps, made quick: with the stack's tick it sends a cell every 10 ms, and `close` takes 200 ms at most. */
export const INTERACTIVE = { profile: 'interactive', rate: 4, epochMs: 200 } as const;

/** For a test that runs under both profiles. */
export const shaped = (profile: 'cover' | 'interactive') => (profile === 'cover' ? { profile } : INTERACTIVE);

/** A port that was free a moment ago. */
export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

interface StackOptions {
  agent?: Parameters<typeof startExpressAgent>[0];
  /** A function is given the agent's URL. */
  gateway?: Partial<GatewayOptions> | ((agentUrl: string) => Partial<GatewayOptions>);
  relay?: Partial<RelayOptions>;
  logger?: Logger;
}

/** An SDK agent named `demo`, a gateway and a relay, on loopback. Tokens are off and the tick is 40 ms unless set. */
export async function startStack(options: StackOptions = {}) {
  const { logger } = options;
  const agent = await startExpressAgent(options.agent);
  // The relay comes first, since the gateway needs its URL; it learns the gateway's below.
  const relayOptions = { clientRate: 0, cacheFloor: 0, ...options.relay };
  const relay = await startRelay({ ...relayOptions, gateway: agent.url, trunk: false }, { logger });
  const gatewayOptions = {
    data: scratchDir(),
    agents: { demo: agent.url },
    relayUrl: `${relay.url}/ohttp`,
    tokens: 'off',
    tick: 40,
    ...(typeof options.gateway === 'function' ? options.gateway(agent.url) : options.gateway),
  } satisfies GatewayOptions;
  const gateway = await startGateway(gatewayOptions, { logger });
  const forwarding = { gateway: gateway.url, ...relayOptions };
  relay.reload(forwarding);
  const address = gateway.address('demo');
  const { gatewayKey, relay: relayUrl } = parseAddress(address);
  const stack = {
    agent,
    gateway,
    relay,
    address,
    relayUrl,
    data: gatewayOptions.data,
    /** For `openLink`. */
    link: { relays: [relayUrl], gatewayKey },
    /** Resolves to the account's secret. */
    async addAccount(name: string, settings?: Parameters<typeof addAccount>[2]) {
      const state = await openState(gatewayOptions, silentLogger);
      return addAccount(state.store, name, settings).finally(() => state.close());
    },
    /** Stops the gateway without draining, and starts it again on the same port and data. */
    async restartGateway(changes: Partial<GatewayOptions> = {}) {
      await stack.gateway.close();
      stack.gateway = await startGateway(
        { ...gatewayOptions, port: new URL(gateway.url).port, ...changes },
        { logger },
      );
    },
    async restartRelay() {
      await stack.relay.close();
      stack.relay = await startRelay({ ...forwarding, port: new URL(relay.url).port }, { logger });
    },
    async close() {
      await stack.relay.close();
      await stack.gateway.close();
      await agent.close();
    },
  };
  return stack;
}
