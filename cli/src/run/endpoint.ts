import { endpointSchema, serveEndpoint } from '@tacet/gateway/endpoint';
import { createLogger, logLevel } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { startTelemetry, telemetrySchema } from '@tacet/runtime/telemetry';
import type { Run } from '../command.ts';
import { reloadServer, reloadsOf } from '../reload.ts';
import { serverSignals } from '../signals.ts';

/** All that an endpoint's configuration file may hold. */
export const endpointFileSchema = endpointSchema.extend({ ...telemetrySchema.shape, logLevel });

export const endpointCommandSchema = endpointFileSchema.extend({ json: flag.default(false) });

export const endpoint: Run = async (invocation) => {
  const config = await invocation.settings(endpointCommandSchema);
  const logger = createLogger(config.logLevel);
  const reloads = reloadsOf(logger);
  const stopped = serverSignals({ say: (message) => logger.warn(message), reload: reloads.request });
  let running: Awaited<ReturnType<typeof serveEndpoint>> | undefined;
  const telemetry = await startTelemetry(config, {
    service: 'tacet-endpoint',
    ready: async () => running?.ready() ?? false,
  });
  try {
    running = await invocation.applying(() => serveEndpoint(config, logger));
    const { url, key, reload } = running;
    reloads.serve(async () => {
      const next = await invocation.settings(endpointCommandSchema);
      await invocation.applying(() => reloadServer(config, next, logger, () => reload(next)));
    });
    logger.info({ url, metrics: telemetry.url }, 'The endpoint is listening.');
    if (config.json) console.log(JSON.stringify({ url, metrics: telemetry.url, key }));
    else {
      const next = `Next: start a gateway with --endpoint NAME=${url}, and check that the agent's address ends in this key`;
      console.log(`Listening on ${url}\nkey: ${key}\n${next}`);
    }

    await stopped;
    reloads.stop();
    logger.info('The endpoint is draining.');
    await running.drain();
  } finally {
    await running?.close();
    await telemetry.close();
  }
};
