import { type RelayOptions, relaySchema, startRelay } from '@tacet/relay';
import { createLogger, logLevel } from '@tacet/runtime/log';
import { startTelemetry, telemetrySchema } from '@tacet/runtime/telemetry';
import { keepHeapSmall } from '@tacet/runtime/threads';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { namedUrls, withUrl, withUrls } from '../flags.ts';
import { reloadServer, reloadsOf } from '../reload.ts';
import { serverSignals } from '../signals.ts';

/** All that a relay's configuration file may hold. */
export const relayFileSchema = relaySchema.extend({ ...telemetrySchema.shape, logLevel });

export const relayCommandSchema = relayFileSchema.extend({ gatewayFlags: z.array(z.string()).optional() });

export const relay: Run = async (invocation) => {
  keepHeapSmall();
  const settings = await invocation.settings(relayCommandSchema);
  const logger = createLogger(settings.logLevel);
  let ready = false;
  const reloads = reloadsOf(logger);
  const stopped = serverSignals({ say: (message) => logger.warn(message), reload: reloads.request });
  const telemetry = await startTelemetry(settings, { service: 'tacet-relay', ready: async () => ready });
  try {
    const options = relayOptions(settings);
    const running = await invocation.applying(() => startRelay(options, { logger }));
    ready = true;
    reloads.serve(async () => {
      const next = await invocation.settings(relayCommandSchema);
      await invocation.applying(() => reloadServer(settings, next, logger, () => running.reload(relayOptions(next))));
    });
    logger.info({ url: running.url, metrics: telemetry.url }, 'The relay is listening.');
    if (options.gateway) console.log(`${running.url}/ohttp`);
    for (const name of Object.keys(options.gateways ?? {})) console.log(`${running.url}/ohttp/${name}`);

    await stopped;
    ready = false;
    reloads.stop();
    logger.info('The relay is draining.');
    await running.drain();
  } finally {
    await telemetry.close();
  }
};

/** The relay's own settings. A `--gateway` adds to the file's gateways, or moves the one of its name. */
export function relayOptions(settings: z.output<typeof relayCommandSchema>): RelayOptions {
  const flags = settings.gatewayFlags ?? [];
  const [unnamed, ...more] = flags.filter((value) => !/^[^=:/]+=/.test(value));
  if (more.length > 0) {
    throw new TacetError('CONFIG_ERROR', 'Only one --gateway can go without a name. Give the others as NAME=URL.');
  }
  const named = namedUrls(
    '--gateway',
    flags.filter((value) => value !== unnamed),
  );
  const own = Object.entries(settings).filter(([key]) => key in relaySchema.shape);
  return {
    ...Object.fromEntries(own),
    gateway: unnamed === undefined ? settings.gateway : withUrl(unnamed, settings.gateway),
    gateways: { ...settings.gateways, ...withUrls(named, settings.gateways) },
  } as RelayOptions;
}
