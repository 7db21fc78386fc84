import { metrics } from '@opentelemetry/api';
import type { Logger } from '@tacet/runtime/log';
import { type ReloadLog, refuseRestart, restartKeys } from '@tacet/runtime/reload';
import type { TelemetryConfig } from '@tacet/runtime/telemetry';
import { messageOf } from '@tacet/shared/errors';
import { oneAtATime } from '@tacet/shared/steps';

export interface Reloads {
  /** For SIGHUP. */
  request(): void;
  /** Says how to reload, once the server is up. A signal that came during the start is acted on now. */
  serve(reload: () => Promise<unknown>): void;
  /** For a server that drains. */
  stop(): void;
}

/** What SIGHUP does in every server. Reloads run one at a time, and signals that arrive during one share the next. */
export function reloadsOf(log: ReloadLog): Reloads {
  const inTurn = oneAtATime();
  let reload: (() => Promise<unknown>) | undefined;
  let [wanted, failed, stopped] = [false, false, false];

  async function run(): Promise<void> {
    if (!wanted || !reload) return;
    wanted = false;
    if (stopped) return log.info('SIGHUP is ignored during a stop.');
    try {
      await reload();
      failed = false;
      log.info('The configuration is reloaded.');
    } catch (error) {
      failed = true;
      const reason = messageOf(error).replace(/[^.?!]$/, '$&.');
      log.error(`The configuration was not reloaded: ${reason} The last good one stays.`);
    }
  }

  return {
    request(): void {
      wanted = true;
      void inTurn(run);
    },
    serve(how): void {
      reload = how;
      metrics
        .getMeter('tacet')
        .createObservableGauge('tacet_reload_failed', { description: 'Whether the last reload was refused.' })
        .addCallback((result) => result.observe(Number(failed)));
      void inTurn(run);
    },
    stop(): void {
      stopped = true;
    },
  };
}

/** What a command keeps beside its server's own settings. */
type CommandSettings = Partial<TelemetryConfig> & { readonly logLevel?: string };

const telemetryOf = ({ metricsHost, metricsPort, otlpUrl, traceRatio }: CommandSettings): object => ({
  metricsHost,
  metricsPort,
  otlpUrl,
  traceRatio,
});

/** Has the server apply its own settings. Of the command's, only the log level can change. */
export async function reloadServer(
  running: CommandSettings,
  next: CommandSettings,
  logger: Logger | undefined,
  apply: () => unknown,
): Promise<void> {
  refuseRestart(restartKeys(telemetryOf(running), telemetryOf(next), {}));
  await apply();
  if (logger && next.logLevel) logger.level = next.logLevel;
}
