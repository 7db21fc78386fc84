import { type Gateway, type GatewayConfig, gatewaySchema, serveGateway } from '@tacet/gateway/server';
import { createLogger, logLevel } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { startTelemetry, telemetrySchema } from '@tacet/runtime/telemetry';
import { messageOf } from '@tacet/shared/errors';
import type { Run } from '../command.ts';
import { reloadServer, reloadsOf } from '../reload.ts';
import { serverSignals } from '../signals.ts';

/** All that a gateway's configuration file may hold. */
export const gatewayFileSchema = gatewaySchema.extend({ ...telemetrySchema.shape, logLevel });

const gatewayCommandSchema = gatewayFileSchema.extend({ json: flag.default(false) });

export const gateway: Run = async (invocation) => {
  const config = await invocation.settings(gatewayCommandSchema);
  const logger = createLogger(config.logLevel);
  const reloads = reloadsOf(logger);
  const stopped = serverSignals({ say: (message) => logger.warn(message), reload: reloads.request });
  let running: Gateway<GatewayConfig> | undefined;
  const telemetry = await startTelemetry(config, {
    service: 'tacet-gateway',
    ready: async () => running?.ready() ?? false,
  });
  try {
    running = await invocation.applying(() => serveGateway(config, logger));
    const { url, address, reload } = running;
    reloads.serve(async () => {
      const next = await invocation.settings(gatewayCommandSchema);
      await invocation.applying(() => reloadServer(config, next, logger, () => reload(next)));
    });
    const addresses: Record<string, string> = {};
    for (const name of Object.keys({ ...config.agents, ...config.endpoints })) {
      try {
        addresses[name] = address(name);
      } catch (error) {
        logger.warn(`${messageOf(error)} Then \`tacet address\` prints it.`);
      }
    }
    logger.info({ url, metrics: telemetry.url }, 'The gateway is listening.');
    if (config.json) console.log(JSON.stringify({ url, metrics: telemetry.url, addresses }));
    else console.log(introduction(url, addresses, config));

    await Promise.race([stopped, running.failed]);
    reloads.stop();
    logger.info('The gateway is draining.');
    await running.drain();
  } finally {
    await running?.close();
    await telemetry.close();
  }
};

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
