/**
 * The hub: a gateway's edge and keys in front of a relay's forwarding. Cover ends here, and a real cell goes on to a
 * configured gateway in a slot of that gateway's link. It holds no calls, tokens or accounts, and nothing that a
 * gateway does changes what the hub's relay sees.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { certificateFilesOf, withRenewedTls } from '@tacet/runtime/forwarding/upstream';
import { type Logger, silentLogger } from '@tacet/runtime/log';
import { followCertificates, type Reloadable, refuseRestart, restartKeys } from '@tacet/runtime/reload';
import { parseSettings } from '@tacet/runtime/settings';
import { NO_BYTES } from '@tacet/shared/call';
import { formatAddress } from '@tacet/shared/directory';
import { GATEWAY_PATH } from '@tacet/shared/http';
import { KEMS, KemId, loadKem } from '@tacet/shared/ohttp';
import { assemble } from '../assemble.ts';
import { ACCESS_RELOADS, keepAccess, readAccess } from '../front/edge/access.ts';
import { Edges } from '../front/edge/host.ts';
import type { EdgeKeys } from '../front/edge/keys.ts';
import type { Core } from '../front/edge/protocol.ts';
import { KeyLog, publishDirectory } from '../front/keys/index.ts';
import { cellOf, edgeSettingsOf, openRing } from '../front/settings.ts';
import { observe } from '../front/telemetry.ts';
import { checkRole, openState, readPublished, writePublished } from '../state/index.ts';
import { witnessKeys } from '../transparency/settings.ts';
import type { HubShape } from './fit.ts';
import { route } from './link.ts';
import { Links } from './links.ts';
import { frontOf, type HubConfig, type HubOptions, holdOf, hubSchema, planLinks } from './settings.ts';

export { checkHub } from './check.ts';
export { GatewayLink, type GatewayWire, route } from './link.ts';
export { type HubConfig, type HubOptions, hubSchema };

/** A start waits this long for the gateways' directories. One that is slower is served once it has answered. */
const START_WAIT_MS = 2000;

const RELOADS: Reloadable<HubConfig> = {
  ...ACCESS_RELOADS,
  gateways: 'always',
  gatewaySecretFile: 'always',
  ca: 'always',
  clientCert: 'always',
  clientKey: 'always',
  allowPrivate: 'always',
  trunk: 'always',
  linkRate: 'always',
  maxLinkRate: 'always',
};

const ownKeys = (config: HubConfig): HubConfig =>
  Object.fromEntries(Object.entries(config).filter(([key]) => key in hubSchema.shape)) as HubConfig;

export interface Hub {
  /** What a relay forwards to. */
  readonly url: string;
  /** What clients give as `via`. */
  readonly address: string;
  /** Whether it has a key for now. No gateway's state counts, since a balancer's reaction would show to the relay. */
  ready(): boolean;
  /** Takes new settings, from `hubSchema`. If anything is wrong, or a change needs a restart, it rejects and changes nothing. */
  reload(config: HubConfig): Promise<void>;
  /** Asks relays to move to other nodes, sends the replies that it holds, and closes. */
  drain(): Promise<void>;
  close(): Promise<void>;
  /** Rejects if the hub breaks and cannot go on. */
  readonly failed: Promise<never>;
}

/** Starts a hub. The options are the keys of its configuration file. */
export async function startHub(options: HubOptions, { logger = silentLogger }: { logger?: Logger } = {}): Promise<Hub> {
  return serveHub(parseSettings(hubSchema, options), logger);
}

export function serveHub(config: HubConfig, logger: Logger): Promise<Hub> {
  return assemble(async (own, close) => {
    const front = frontOf(config);
    const holdMs = holdOf(config);
    const listener = { ...edgeSettingsOf(front), holdMs };
    let plans = planLinks(config);
    const state = own(await openState(config, logger, { serve: true }));
    const { store, identity } = state;
    const relay = new URL(config.relayUrl).href;
    const publish = (): Promise<void> =>
      writePublished(store, { relayUrl: relay, agents: [], hub: true, witnesses: witnessKeys(config) });
    const published = await readPublished(store);
    checkRole(published, 'hub');
    if (!published) await publish();

    const ring = own(await openRing(front, state, logger));
    const keyLog = own(await KeyLog.open(ring, { store, identity, config, logger }));
    const configured = { cell: cellOf(front), kemId: KEMS[config.kem] };
    const shape = (): HubShape => {
      const { cell, kemId } = ring.current ?? configured;
      return { cell: { ...cell, kemId }, holdMs };
    };
    // Any gateway may turn to it, and loading it then would delay the others' cells.
    await loadKem(KemId.xWing);
    const links = own(new Links(shape, logger));
    links.configure(plans);
    await Promise.race([links.started, sleep(START_WAIT_MS, undefined, { ref: false })]);

    const edgeKeys = (): EdgeKeys => ({
      directory: publishDirectory(ring, { minProfile: 'interactive', tokens: 'off', hub: true }, identity, keyLog),
      overlapMs: ring.overlapMs,
      periods: ring.periods,
    });
    const edges = own(new Edges(coreOf(links), config.workers));
    const origin = await edges.start(listener, edgeKeys(), { host: config.host, port: config.port });
    own({ close: observe(edges, 'hub') });
    const setKeys = (): void => edges.setKeys(edgeKeys());
    for (const source of [ring, keyLog]) own({ close: source.onChange(setKeys) });
    // A cosignature may have come while the edge was starting.
    if (config.witnesses?.length) setKeys();
    const access = own(keepAccess(edges, config, listener, logger));
    const setPlans = (next: typeof plans): boolean => {
      if (isDeepStrictEqual(next, plans)) return false;
      plans = next;
      links.configure(plans);
      return true;
    };
    const files = (): (string | undefined)[] => plans.flatMap(({ upstream }) => certificateFilesOf(upstream));
    const renew = (): boolean => setPlans(plans.map((plan) => ({ ...plan, upstream: withRenewedTls(plan.upstream) })));
    own(followCertificates({ files, renew }, logger));
    ring.follow();
    await publish();

    let draining = false;
    return {
      url: origin + GATEWAY_PATH,
      address: formatAddress({ relay, gatewayKey: identity.publicKey, agent: '', ...keyLog.named }),
      ready: () => !draining && ring.current !== undefined,
      async reload(next): Promise<void> {
        refuseRestart(restartKeys(ownKeys(config), ownKeys(next), RELOADS));
        const nextAccess = readAccess(next);
        setPlans(planLinks(next));
        await access.set(next, nextAccess);
      },
      async drain(): Promise<void> {
        draining = true;
        // An edge that is gone, as after `close`, has nothing left to send.
        await edges.drain().catch(() => {});
        await edges.settle().catch(() => {});
        await close();
      },
      close,
      failed: edges.failed,
    };
  });
}

/** An edge that takes only cells asks for nothing but `answer`. */
function coreOf(links: Links): Core {
  return {
    answer: ({ frame, capacity, until }) =>
      new Promise((resolve) => route(links, frame, capacity, until - Date.now(), resolve)),
    fetch: async () => NO_BYTES,
    openBare: async () => ({ response: NO_BYTES }),
    closeBare: async () => {},
  };
}
