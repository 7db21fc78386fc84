/**
 * The gateway: it opens cells, admits calls, checks claims and delegation, and calls unmodified A2A agents.
 * It promises that a call reaches its agent at most once, and that nothing outside the encryption depends on what a
 * cell holds. What is exported here keeps working in every later release.
 */
import { type Logger, silentLogger } from '@tacet/runtime/log';
import { parseSettings } from '@tacet/runtime/settings';
import { type Gateway, type GatewayOptions, gatewaySchema, serveGateway } from './server/index.ts';

export { TacetError } from '@tacet/shared/errors';
export type { Gateway, GatewayOptions };

/**
 * Starts a gateway. The options are the keys of its configuration file.
 *
 * @example
 * const gateway = await startGateway({
 *   data: './gateway-data',
 *   agents: { billing: 'http://127.0.0.1:9000' },
 *   relayUrl: 'https://relay.example/ohttp/acme',
 * });
 * console.log(gateway.address('billing'));
 */
export async function startGateway(
  options: GatewayOptions,
  { logger = silentLogger }: { logger?: Logger } = {},
): Promise<Gateway> {
  const gateway = await serveGateway(parseSettings(gatewaySchema, options), logger);
  return { ...gateway, reload: async (next) => gateway.reload(parseSettings(gatewaySchema, next)) };
}
