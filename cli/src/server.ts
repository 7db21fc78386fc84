import { createLogger, type Logger } from '@tacet/runtime/log';
import { startTelemetry, type TelemetryConfig } from '@tacet/runtime/telemetry';
import type { z } from 'zod';
import type { Invocation } from './command.ts';
import { reloadServer, reloadsOf } from './reload.ts';
import { serverSignals } from './signals.ts';

type ServerConfig = TelemetryConfig & { readonly logLevel: Parameters<typeof createLogger>[0] };

interface RunningServer<Config> {
  readonly url: string;
  /** Rejects if the server can no longer work. */
  readonly failed?: Promise<unknown>;
  ready(): boolean | Promise<boolean>;
  reload(next: Config): unknown;
  drain(): Promise<unknown>;
  close?(): Promise<unknown>;
}

interface ServerCommand<Config, Server> {
  /** As in "The hub is listening." */
  readonly name: string;
  readonly schema: z.ZodType<Config>;
  start(config: Config, logger: Logger): Promise<Server>;
  /** Prints what the operator needs next. `metrics` is the URL of the metrics. */
  announce(server: Server, config: Config, context: { metrics: string; logger: Logger }): void;
}

/** Starts a server, reloads it at each SIGHUP, and drains it at a signal to stop. */
export async function runServer<Config extends ServerConfig, Server extends RunningServer<Config>>(
  invocation: Invocation,
  { name, schema, start, announce }: ServerCommand<Config, Server>,
): Promise<void> {
  const config = await invocation.settings(schema);
  const logger = createLogger(config.logLevel);
  const reloads = reloadsOf(logger);
  const stopped = serverSignals({ say: (message) => logger.warn(message), reload: reloads.request });
  let running: Server | undefined;
  const telemetry = await startTelemetry(config, {
    service: `tacet-${name}`,
    ready: async () => running?.ready() ?? false,
  });
  try {
    const server = await invocation.applying(() => start(config, logger));
    running = server;
    reloads.serve(async () => {
      const next = await invocation.settings(schema);
      await invocation.applying(() => reloadServer(config, next, logger, () => server.reload(next)));
    });
    logger.info({ url: server.url, metrics: telemetry.url }, `The ${name} is listening.`);
    announce(server, config, { metrics: telemetry.url, logger });

    await Promise.race([stopped, server.failed ?? stopped]);
    reloads.stop();
    logger.info(`The ${name} is draining.`);
    await server.drain();
  } finally {
    await running?.close?.();
    await telemetry.close();
  }
}
