import { gatewaySchema, serveGateway } from '@tacet/gateway/server';
import { logLevel } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { telemetrySchema } from '@tacet/runtime/telemetry';
import { messageOf } from '@tacet/shared/errors';
import type { Run } from '../command.ts';
import { runServer } from '../server.ts';

/** All that a gateway's configuration file may hold. */
export const gatewayFileSchema = gatewaySchema.extend({ ...telemetrySchema.shape, logLevel });

const gatewayCommandSchema = gatewayFileSchema.extend({ json: flag.default(false) });

export const gateway: Run = (invocation) =>
  runServer(invocation, {
    name: 'gateway',
    schema: gatewayCommandSchema,
    start: (config, logger) => serveGateway(config, logger),
    announce({ url, address }, config, { metrics, logger }): void {
      const addresses: Record<string, string> = {};
      for (const name of Object.keys({ ...config.agents, ...config.endpoints })) {
        try {
          addresses[name] = address(name);
        } catch (error) {
          logger.warn(`${messageOf(error)} Then \`tacet address\` prints it.`);
        }
      }
      console.log(config.json ? JSON.stringify({ url, metrics, addresses }) : introduction(url, addresses, config));
    },
  });

function introduction(
  url: string,
  addresses: Record<string, string>,
  config: { tokens: string; data?: string; redis?: string; identityFile?: string },
): string {
  const places = { data: config.data, redis: config.redis && 'URL', 'identity-file': config.identityFile };
  const where = Object.entries(places)
    .map(([name, value]) => (value ? ` --${name} ${/^[\w@%+=:,./-]+$/.test(value) ? value : `"${value}"`}` : ''))
    .join('');
  return [
    `Listening on ${url}`,
    ...Object.entries(addresses).map(([name, address]) => `${name}: ${address}`),
    `Next: have the relay forward to this gateway, and ${
      config.tokens === 'off'
        ? "call an agent with: tacet send 'ADDRESS' hello"
        : `give a caller an account with: tacet account add NAME${where}`
    }`,
  ].join('\n');
}
