import { listenerSettings } from '@tacet/runtime/net';
import { INNER_AGENT } from '@tacet/shared/endpoint';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { type BackParts, backSchema, hostedAgent } from '../back/index.ts';
import { frontSchema } from '../front/settings.ts';
import { stateSchema } from '../state/index.ts';
import { logSettings } from '../transparency/settings.ts';

const { agents, ...back } = backSchema.shape;
const { keyPeriod, drainTimeout } = frontSchema.shape;

/** For the middleware, which has no listener of its own. */
export const middlewareSchema = z.strictObject({
  data: z.string().min(1).describe("The folder for the endpoint's key, claims, mailboxes and records."),
  identityFile: stateSchema.shape.identityFile,
  agent: hostedAgent.describe('The agent, by its URL or with the settings that it would have at a gateway.'),
  address: z.string().optional().describe("The agent's address. Needed only to sign its card with card.signingKey."),
  gatewaySecretFile: z.string().optional().describe('A file with the bearer secret that the gateway must show.'),
  insecureHttp: listenerSettings.insecureHttp,
  keyPeriod: keyPeriod.describe("How long each of cA2A's channel keys is in use."),
  ...back,
  ...logSettings,
});

export const endpointSchema = middlewareSchema.extend({
  ...listenerSettings,
  drainTimeout: drainTimeout.describe('How long open calls may go on once the endpoint is told to stop.'),
});

export type MiddlewareOptions = z.input<typeof middlewareSchema>;
export type MiddlewareConfig = z.output<typeof middlewareSchema>;
export type EndpointOptions = z.input<typeof endpointSchema>;
export type EndpointConfig = z.output<typeof endpointSchema>;

/** The back half's settings for the one agent. */
export function backConfigOf<Config extends MiddlewareConfig>(config: Config): Config & BackParts['config'] {
  if (config.agent.card.signingKey && !config.address) {
    throw new TacetError('CONFIG_ERROR', "A signed card holds the agent's address, so card.signingKey needs address.");
  }
  return { ...config, agents: { [INNER_AGENT]: config.agent } };
}
