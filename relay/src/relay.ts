import { isDeepStrictEqual } from 'node:util';
import { certificateFilesOf, withRenewedTls } from '@tacet/runtime/forwarding/upstream';
import { type Logger, silentLogger } from '@tacet/runtime/log';
import { loadTls } from '@tacet/runtime/net';
import {
  followCertificates,
  LISTENER_RELOADS,
  type Reloadable,
  refuseRestart,
  restartKeys,
} from '@tacet/runtime/reload';
import { parseSettings } from '@tacet/runtime/settings';
import { type RelayConfig, type RelayOptions, relaySchema } from './config.ts';
import { Documents } from './documents.ts';
import { makePlan, type RelayPlan } from './plan.ts';
import { startServer } from './server.ts';
import { observeUsage, totalsOf } from './usage.ts';

/** A relay holds no state, so all but its listener can change. */
const { host: _host, port: _port, workers: _workers, ...changeable } = relaySchema.shape;
const RELOADS: Reloadable<RelayConfig> = {
  ...Object.fromEntries(Object.keys(changeable).map((key) => [key, 'always'])),
  ...LISTENER_RELOADS,
};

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
  let config = parseSettings(relaySchema, options);
  let plan = makePlan(config);
  const documents = new Documents(logger);
  documents.configure(plan.gateways);
  const start = plan.workers > 1 ? (await import('./workers.ts')).startWorkers : startServer;
  const server = await start(plan, documents.get, logger);
  const stopObserving = observeUsage(server.samples);

  function apply(next: RelayPlan): boolean {
    if (isDeepStrictEqual(next, plan)) return false;
    plan = next;
    documents.configure(plan.gateways);
    server.configure(plan);
    return true;
  }
  const following = followCertificates(
    {
      files: () => [config.tlsCert, config.tlsKey, ...plan.gateways.flatMap(certificateFilesOf)],
      renew: () => apply({ ...plan, tls: loadTls(config), gateways: plan.gateways.map(withRenewedTls) }),
      shown: () => plan.tls?.cert,
    },
    logger,
  );

  let closed: Promise<void> | undefined;
  async function stop(graceMs: number): Promise<void> {
    following.close();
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
      const next = parseSettings(relaySchema, changed);
      refuseRestart(restartKeys(config, next, RELOADS));
      apply(makePlan(next));
      config = next;
    },
    drain: () => stopOnce(plan.drainTimeoutMs),
    close: () => stopOnce(0),
  };
}

/** Checks settings and the files that they name, as starting would, without listening or connecting. */
export function checkRelay(options: RelayOptions): RelayPlan {
  return makePlan(parseSettings(relaySchema, options));
}
