import { type Hub, hubSchema, serveHub } from '@tacet/gateway/hub';
import { createLogger, logLevel } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { startTelemetry, telemetrySchema } from '@tacet/runtime/telemetry';
import { messageOf } from '@tacet/shared/errors';
import type { Run } from '../command.ts';
import { serverSignals } from '../signals.ts';

/** All that a hub's configuration file may hold. */
export const hubFileSchema = hubSchema.extend({ ...telemetrySchema.shape, logLevel });

export const hubCommandSchema = hubFileSchema.extend({ json: flag.default(false) });

export const hub: Run = async (invocation) => {
  const config = await invocation.settings(hubCommandSchema);
  const logger = createLogger(config.logLevel);
  let running: Hub | undefined;
  let serving = false;
  const reload = async (): Promise<void> => {
    try {
      const next = await invocation.settings(hubCommandSchema);
      if (!serving) return logger.warn('SIGHUP is ignored while the hub starts or drains.');
      await invocation.applying(() => running?.reload(next));
      logger.info({ gateways: next.gateways.length }, 'The gateways are reloaded. Other settings need a restart.');
    } catch (error) {
      logger.error({ cause: messageOf(error) }, 'The configuration was not reloaded. The last good one stays.');
    }
  };
  const stopped = serverSignals({ say: (message) => logger.warn(message), reload });
  const telemetry = await startTelemetry(config, {
    service: 'tacet-hub',
    ready: async () => running?.ready() ?? false,
  });
  try {
    running = await invocation.applying(() => serveHub(config, logger));
    serving = true;
    const { url, address } = running;
    logger.info({ url, metrics: telemetry.url }, 'The hub is listening.');
    if (config.json) console.log(JSON.stringify({ url, metrics: telemetry.url, address }));
    else {
      const next = "Next: have the relay forward to this hub, and give clients its address as --via 'HUB_ADDRESS'";
      console.log(`Listening on ${url}\nhub: ${address}\n${next}`);
    }

    await Promise.race([stopped, running.failed]);
    serving = false;
    logger.info('The hub is draining.');
    await running.drain();
  } finally {
    await running?.close();
    await telemetry.close();
  }
};
