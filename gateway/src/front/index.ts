/**
 * The front half: it takes cells from relays, admits each call at most once, and hands whole requests to a `Service`.
 * It knows no agent, and nothing outside the encryption depends on what a cell holds.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@tacet/runtime/log';
import { outcomeUnknown } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { GATEWAY_PATH } from '@tacet/shared/http';
import { assemble } from '../assemble.ts';
import type { Service } from '../service.ts';
import type { GatewayState } from '../state/index.ts';
import { Admissions } from './calls/admissions.ts';
import { openBare } from './calls/bare.ts';
import { CallDispatcher } from './calls/dispatcher.ts';
import { Fleet } from './calls/fleet.ts';
import type { LiveCall } from './calls/live-call.ts';
import { callName, Markers } from './calls/markers.ts';
import { rulesOf } from './calls/operations.ts';
import { CallTable } from './calls/table.ts';
import { keepAccess } from './edge/access.ts';
import { Edges } from './edge/host.ts';
import type { EdgeKeys } from './edge/keys.ts';
import type { Core, EdgeAccess, EdgeSettings } from './edge/protocol.ts';
import { type KeyLog, type KeyRing, publishDirectory } from './keys/index.ts';
import { configureRing, type FrontConfig } from './settings.ts';
import { observe } from './telemetry.ts';
import { createTokenService } from './tokens/index.ts';

export interface FrontParts {
  readonly config: FrontConfig;
  /** From `edgeSettingsOf`. */
  readonly listener: EdgeSettings;
  readonly state: GatewayState;
  /** From `openRing`. */
  readonly ring: KeyRing;
  readonly keyLog?: KeyLog;
  readonly service: Service;
  readonly logger: Logger;
}

export interface Front {
  /** What a relay forwards to. */
  readonly url: string;
  /** Whether a new call could be served now. */
  ready(): Promise<boolean>;
  /** Applies what can change of these settings. `access` is from `readAccess`. */
  configure(config: FrontConfig, access: EdgeAccess): Promise<void>;
  /** Takes no new calls, lets open ones finish for up to `drainTimeout`, and closes. */
  drain(): Promise<void>;
  /** Stops now. Open calls end as "outcome unknown". */
  close(): Promise<void>;
  /** Rejects if the gateway breaks and cannot go on. */
  readonly failed: Promise<never>;
}

export function startFront({ config, listener, state, ring, keyLog, service, logger }: FrontParts): Promise<Front> {
  return assemble(async (own, close) => {
    const { store, identity } = state;
    const gatewayKey = identity.publicKey;
    const tokens =
      config.tokens === 'off' ? undefined : own(createTokenService({ config, store, ring, gatewayKey, logger }));

    const markers = new Markers(store);
    const rules = rulesOf(service, tokens);
    const callersBackAt = (): number => ring.callersBackAt;
    const table = own(new CallTable({ rules, markers, fleet: store.fleet, logger, callersBackAt }));
    const admissions = new Admissions(table, markers);
    const fleet = store.fleet ? own(new Fleet(state, markers.node)) : undefined;
    const calls = new CallDispatcher({ table, admissions, markers, fleet });
    await fleet?.join((request) => ('frame' in request ? calls.answer(request, true) : calls.fetch(request, true)));

    const keysEndAt = (): number => (ring.periods.at(-1)?.end ?? Date.now()) + ring.overlapMs;
    const bare = { table, admissions, idKey: identity.derive('bare call id'), keysEndAt, challenge: tokens?.challenge };
    const core: Core = {
      answer: (poll) => calls.answer(poll),
      fetch: (fetch) => calls.fetch(fetch),
      openBare: (request) => openBare(request, bare),
      closeBare: async (callId) => table.drop(callName(callId)),
    };
    const edgeKeys = (): EdgeKeys => ({
      directory: publishDirectory(ring, config, identity, keyLog),
      overlapMs: ring.overlapMs,
      periods: ring.periods.map(({ tokenKeys: _, ...period }) => period),
    });
    const edges = own(new Edges(core, config.workers));
    const origin = await edges.start(listener, edgeKeys(), { host: config.host, port: config.port });
    own({ close: observe(edges, 'gateway', table) });
    const setKeys = (): void => edges.setKeys(edgeKeys());
    for (const source of keyLog ? [ring, keyLog] : [ring]) own({ close: source.onChange(setKeys) });
    // A cosignature may have come while the edge was starting.
    if (keyLog?.named.witnesses?.length) setKeys();
    const access = own(keepAccess(edges, config, listener, logger));
    ring.follow();
    let { drainTimeout } = config;

    return {
      url: origin + GATEWAY_PATH,
      ready: async () =>
        !admissions.draining &&
        !table.full &&
        ring.current !== undefined &&
        (await store.ping().then(
          () => true,
          () => false,
        )),
      configure(next, nextAccess): Promise<void> {
        drainTimeout = next.drainTimeout;
        configureRing(ring, next, logger);
        tokens?.setScopes(next.scopes);
        return access.set(next, nextAccess);
      },
      async drain(): Promise<void> {
        admissions.draining = true;
        // An edge that is gone, as after `close`, has nothing left to send.
        await edges.drain().catch(() => {});
        await drainCalls(table, admissions, drainTimeout);
        await edges.settle().catch(() => {});
        await close();
      },
      close,
      failed: edges.failed,
    };
  });
}

/** A reply that has been sent whole is kept this much longer, in case its client names a gap. */
const LINGER_MS = 3000;

/** Waits for the calls that this node holds to finish, up to `timeoutMs`. Then it breaks the rest, and lets them say so. */
async function drainCalls(table: CallTable, admissions: Admissions, timeoutMs: number): Promise<void> {
  const stopping = new TacetError('GATEWAY_STOPPING', 'The gateway is stopping. Make the call again.');
  const unknown = outcomeUnknown('The gateway stopped before the call had finished.');
  const awaited = (call: LiveCall): boolean => {
    const heardLately = Date.now() - call.touchedAt < LINGER_MS;
    // Anyone can keep a call that takes no token open, so it is waited for only while its bytes move.
    if (table.rules[call.opening.operation].free) return Date.now() - call.movedAt < LINGER_MS;
    return !call.delivered || heardLately;
  };
  const wait = async (ms: number): Promise<void> => {
    const deadline = Date.now() + ms;
    while (Date.now() < deadline && (admissions.busy || table.calls().some(awaited))) await sleep(25);
  };
  // A mailbox is read for ever and loses nothing when its reader starts again.
  for (const call of table.calls()) if (call.opening.operation === 'ReadMailbox') call.fail(stopping);
  await wait(timeoutMs);
  for (const call of table.calls()) call.fail(call.requestComplete ? unknown : stopping);
  await wait(Math.min(timeoutMs, 1000));
}
