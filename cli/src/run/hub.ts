import { type Hub, hubSchema, serveHub } from '@tacet/gateway/hub';
import { createLogger, logLevel } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { startTelemetry, telemetrySchema } from '@tacet/runtime/telemetry';
import type { Run } from '../command.ts';
import { reloadServer, reloadsOf } from '../reload.ts';
import { serverSignals } from '../signals.ts';

/** All that a hub's configuration file may hold. */
export const hubFileSchema = hubSchema.extend({ ...telemetrySchema.shape, logLevel });

export const hubCommandSchema = hubFileSchema.extend({ json: flag.default(false) });

export const hub: Run = async (invocation) => {
  const config = await invocation.settings(hubCommandSchema);
  const logger = createLogger(config.logLevel);
  let running: Hub | undefined;
  const reloads = reloadsOf(logger);
  const stopped = serverSignals({ say: (message) => logger.warn(message), reload: reloads.request });
  const telemetry = await startTelemetry(config, {
    service: 'tacet-hub',
    ready: async () => running?.ready() ?? false,
  });
  try {
    running = await invocation.applying(() => serveHub(config, logger));
    const { url, address, reload } = running;
    reloads.serve(async () => {
      const next = await invocation.settings(hubCommandSchema);
      await invocation.applying(() => reloadServer(config, next, logger, () => reload(next)));
    });
    logger.info({ url, metrics: telemetry.url }, 'The hub is listening.');
    if (config.json) console.log(JSON.stringify({ url, metrics: telemetry.url, address }));
    else {
      const next = "Next: have the relay forward to this hub, and give clients its address as --via 'HUB_ADDRESS'";
      console.log(`Listening on ${url}\nhub: ${address}\n${next}`);
    }

    await Promise.race([stopped, running.failed]);
    reloads.stop();
    logger.info('The hub is draining.');
    await running.drain();
  } finally {
    await running?.close();
    await telemetry.close();
  }
};
