import { readAuthorities, readSecret } from '@tacet/runtime/files';
import type { Logger } from '@tacet/runtime/log';
import { checkUrl, loadTls } from '@tacet/runtime/net';
import { formatAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { GATEWAY_PATH } from '@tacet/shared/http';
import { createAgentService } from '../back/a2a/index.ts';
import { openRecordBook } from '../back/audit/index.ts';
import { createVerifiers } from '../back/verifier/index.ts';
import { Admissions } from '../front/calls/admissions.ts';
import { openBare } from '../front/calls/bare.ts';
import { Exchange } from '../front/calls/dispatcher.ts';
import { Fleet } from '../front/calls/fleet.ts';
import { Markers } from '../front/calls/markers.ts';
import { routesOf } from '../front/calls/operations.ts';
import { CallTable } from '../front/calls/table.ts';
import { Edges } from '../front/edge/host.ts';
import type { Core, EdgeKeys, EdgeSettings } from '../front/edge/protocol.ts';
import { publishDirectory } from '../front/keys/index.ts';
import { openRing } from '../front/open-ring.ts';
import { createTokenService } from '../front/tokens/index.ts';
import { openState, readPublished, writePublished } from '../state/index.ts';
import type { GatewayConfig } from './config.ts';
import { drainCalls } from './drain.ts';
import { observe } from './metrics.ts';

export interface Gateway {
  /** What a relay forwards to. */
  readonly url: string;
  /** An agent's address: all that a client needs to call it. */
  address(agent: string): string;
  /** Whether a new call could be served now. */
  ready(): Promise<boolean>;
  /** Takes no new calls, lets open ones finish for up to `drainTimeout`, and closes. */
  drain(): Promise<void>;
  /** Stops now. Open calls end as "outcome unknown". */
  close(): Promise<void>;
  /** Rejects if the gateway breaks and cannot go on. */
  readonly failed: Promise<never>;
}

/** Checks the settings that concern the listener, and reads its files. */
export function edgeSettingsOf(config: GatewayConfig): EdgeSettings {
  const { minProfile, relaySecretFile, relayCa } = config;
  if (checkUrl(config.relayUrl, 'The relay URL', config.insecureHttp).hash) {
    throw new TacetError('CONFIG_ERROR', "The relay URL has a #fragment. Give the relay's own URL, not an address.");
  }
  const tls = loadTls(config);
  if (relayCa && !tls)
    throw new TacetError('CONFIG_ERROR', 'A client certificate can be required only with --tls-cert.');
  const relaySecret = relaySecretFile && readSecret(relaySecretFile, 'relay secret');
  if (relaySecret && !/^\S{1,1024}$/.test(relaySecret)) {
    const fault = 'must be one word of up to 1,024 characters, with no "Bearer" before it. No relay could send it';
    throw new TacetError('CONFIG_ERROR', `The relay secret ${relaySecretFile} ${fault}.`);
  }
  return {
    minProfile,
    tls,
    relaySecret,
    relayCa: relayCa && readAuthorities(relayCa, "relay's authority"),
  };
}

/** Puts a gateway together, from the store outward. It listens last, and closes in the opposite order. */
export async function serveGateway(config: GatewayConfig, logger: Logger): Promise<Gateway> {
  const closers: (() => unknown)[] = [];
  const own = <T extends { close(): unknown }>(part: T): T => {
    closers.unshift(() => part.close());
    return part;
  };
  let closing: Promise<void> | undefined;
  const close = (): Promise<void> => {
    closing ??= (async (): Promise<void> => {
      for (const closer of closers) await closer();
    })();
    return closing;
  };

  try {
    const settings = edgeSettingsOf(config);
    const state = own(await openState(config, logger, { serve: true }));
    const { store, identity } = state;
    const { agents, binding, mailbox, insecureHttp } = config;
    const [relay, gatewayKey] = [new URL(config.relayUrl).href, identity.publicKey];
    const address = (agent: string): string => formatAddress({ relay, gatewayKey, agent });
    const publish = (): Promise<void> => writePublished(store, { relayUrl: relay, agents: Object.keys(agents) });
    // A first start has its addresses at once. A later one may yet fail beside a gateway that is running.
    if (!(await readPublished(store))) await publish();

    const ring = own(await openRing(config, state, logger));
    const records = own(await openRecordBook({ store, redis: state.redis, config, logger }));
    const { guards, offer } = own(await createVerifiers({ agents, store, identity, ring, records, logger }));
    const service = own(
      await createAgentService({ agents, store, logger, address, gatewayKey, binding, mailbox, guards, insecureHttp }),
    );
    const tokens =
      config.tokens === 'off' ? undefined : own(createTokenService({ config, store, ring, gatewayKey, logger }));

    const markers = new Markers(store);
    const routes = routesOf(service, tokens, offer);
    const callersBackAt = (): number => ring.callersBackAt;
    const table = own(new CallTable({ routes, markers, fleet: store.fleet, logger, callersBackAt }));
    const admissions = new Admissions(table, markers);
    const fleet = store.fleet ? own(new Fleet(state, markers.node)) : undefined;
    const exchange = new Exchange({ table, admissions, markers, fleet });
    await fleet?.join((ask) => exchange.answer(ask, true));

    const keysEndAt = (): number => (ring.periods.at(-1)?.end ?? Date.now()) + ring.overlapMs;
    const bare = { table, admissions, idKey: identity.derive('bare call id'), keysEndAt, challenge: tokens?.challenge };
    const core: Core = { ask: (ask) => exchange.answer(ask), openBare: (request) => openBare(request, bare) };
    const edgeKeys = (): EdgeKeys => ({
      directory: publishDirectory(ring, config, identity),
      overlapMs: ring.overlapMs,
      periods: ring.periods.map(({ tokenKeys: _, ...period }) => period),
    });
    const edges = own(new Edges(core, config.workers));
    const origin = await edges.start(settings, edgeKeys(), { host: config.host, port: config.port });
    closers.unshift(
      ring.onChange(() => edges.setKeys(edgeKeys())),
      observe(edges, table),
    );
    ring.follow();
    await publish();

    return {
      url: origin + GATEWAY_PATH,
      address,
      ready: async () =>
        !admissions.draining &&
        !table.full &&
        ring.current !== undefined &&
        (await store.ping().then(
          () => true,
          () => false,
        )),
      async drain(): Promise<void> {
        admissions.draining = true;
        // An edge that is gone, as after `close`, has nothing left to send.
        await edges.drain().catch(() => {});
        await drainCalls(table, admissions, config.drainTimeout);
        await edges.settle().catch(() => {});
        await close();
      },
      close,
      failed: edges.failed,
    };
  } catch (error) {
    await close();
    throw error;
  }
}
