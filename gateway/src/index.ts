/**
 * The gateway: it opens cells, admits calls, checks claims and delegation, and calls unmodified A2A agents.
 * It promises that a call reaches its agent at most once, and that nothing outside the encryption depends on what a
 * cell holds. What is exported here keeps working in every later release.
 */
import { type Logger, silentLogger } from '@tacet/runtime/log';
import { parseSettings } from '@tacet/runtime/settings';
import type { Endpoint, EndpointMiddleware } from './endpoint/index.ts';
import { type EndpointOptions, endpointSchema, type MiddlewareOptions, middlewareSchema } from './endpoint/settings.ts';
import { type Gateway, type GatewayOptions, gatewaySchema, serveGateway } from './server/index.ts';

export { TacetError } from '@tacet/shared/errors';
export {
  type Account,
  type AccountSecret,
  type Accounts,
  type AccountsOptions,
  type NewAccount,
  openAccounts,
} from './accounts/index.ts';
export type { Endpoint, EndpointMiddleware, EndpointOptions, Gateway, GatewayOptions, MiddlewareOptions };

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

/**
 * Starts an endpoint, which ends MLS beside one agent so that its gateway reads no call. The options are the keys of
 * its configuration file.
 *
 * @example
 * const endpoint = await startEndpoint({ data: './endpoint-data', port: 8083, agent: 'http://127.0.0.1:9000' });
 * console.log(endpoint.key);
 */
export async function startEndpoint(
  options: EndpointOptions,
  { logger = silentLogger }: { logger?: Logger } = {},
): Promise<Endpoint> {
  const config = parseSettings(endpointSchema, options);
  const { reload: _, ...endpoint } = await (await import('./endpoint/index.ts')).serveEndpoint(config, logger);
  return endpoint;
}

/**
 * The same endpoint inside an agent's own server, at whose URL `agent` it makes the calls that it has opened.
 *
 * @example
 * const endpoint = await endpointMiddleware({ data: './endpoint-data', agent: 'http://127.0.0.1:9000' });
 * app.use(endpoint.middleware);
 */
export async function endpointMiddleware(
  options: MiddlewareOptions,
  { logger = silentLogger }: { logger?: Logger } = {},
): Promise<EndpointMiddleware> {
  const config = parseSettings(middlewareSchema, options);
  const { key, middleware, ready, close } = await (await import('./endpoint/index.ts')).openEndpoint(config, logger);
  return { key, middleware, ready, close };
}
