import { type Logger, silentLogger } from '@tacet/runtime/log';
import { parseSettings } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { type RelayOptions, relaySchema } from './config.ts';
import { Documents } from './documents.ts';
import { makePlan, type RelayPlan } from './plan.ts';
import { startServer } from './server.ts';
import { observeUsage, totalsOf } from './usage.ts';

export interface Relay {
  /** The origin. A gateway is at `/ohttp`, or `/ohttp/NAME`. */
  readonly url: string;
  /** Takes new settings and reads their files again. If anything is wrong it throws and changes nothing. */
  reload(options: RelayOptions): void;
  /** Stops accepting, lets open requests finish for up to `drainTimeout`, and closes. */
  drain(): Promise<void>;
  /** Stops now, and cuts open requests. */
  close(): Promise<void>;
}

/**
 * Starts a relay. A duration given as a bare number counts in seconds.
 *
 * @example
 * const relay = await startRelay({ gateways: { acme: 'https://gateway.acme.example/.well-known/ohttp-gateway' } });
 * console.log(`${relay.url}/ohttp/acme`);
 */
export async function startRelay(
  options: RelayOptions,
  { logger = silentLogger }: { logger?: Logger } = {},
): Promise<Relay> {
  let plan = checkRelay(options);
  const documents = new Documents(logger);
  documents.configure(plan.gateways);
  const start = plan.workers > 1 ? (await import('./workers.ts')).startWorkers : startServer;
  const server = await start(plan, documents.get, logger);
  const stopObserving = observeUsage(server.samples);

  let closed: Promise<void> | undefined;
  async function stop(graceMs: number): Promise<void> {
    await server.close(graceMs);
    await documents.close();
    stopObserving();
    logger.info({ usage: totalsOf(server.samples()) }, 'The relay has stopped.');
  }
  const stopOnce = (graceMs: number): Promise<void> => {
    closed ??= stop(graceMs);
    return closed;
  };

  return {
    url: server.url,
    reload(changed): void {
      const next = checkRelay(changed);
      if (listenerOf(next) !== listenerOf(plan)) {
        throw new TacetError('CONFIG_ERROR', 'A change to host, port or workers, or to or from TLS, needs a restart.');
      }
      plan = next;
      documents.configure(plan.gateways);
      server.configure(plan);
    },
    drain: () => stopOnce(plan.drainTimeoutMs),
    close: () => stopOnce(0),
  };
}

/** Checks settings and the files that they name, as starting would, without listening or connecting. */
export function checkRelay(options: RelayOptions): RelayPlan {
  return makePlan(parseSettings(relaySchema, options));
}

const listenerOf = ({ host, port, workers, tls }: RelayPlan): string =>
  JSON.stringify([host, port, workers, Boolean(tls)]);
