/**
 * The endpoint: a gateway's back half beside the agent, behind MLS, so that the gateway may be someone else's. It
 * trusts that gateway with nothing. A request runs at most once, and only its signature says that one did not.
 */
import { createServer } from 'node:http';
import { createServer as createTlsServer, Server as TlsServer } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { metrics, type ObservableCallback } from '@opentelemetry/api';
import type { Logger } from '@tacet/runtime/log';
import { isLoopback, listen, loadTls } from '@tacet/runtime/net';
import { followCertificates, LISTENER_RELOADS, refuseRestart, restartKeys } from '@tacet/runtime/reload';
import { formatAddress, parseAddress } from '@tacet/shared/directory';
import { INNER_AGENT, OWN_ADDRESS } from '@tacet/shared/endpoint';
import { TacetError } from '@tacet/shared/errors';
import { loadSuite } from '@tacet/shared/mls';
import { oneAtATime } from '@tacet/shared/steps';
import { assemble } from '../assemble.ts';
import { BACK_RELOADS, startBack } from '../back/index.ts';
import { readLinkSecret } from '../forwarder/settings.ts';
import { Markers } from '../front/calls/markers.ts';
import { frontSchema, openRing } from '../front/settings.ts';
import { checkRole, openState, readPublished, writePublished } from '../state/index.ts';
import { Groups } from './groups.ts';
import { EndpointRoutes, type Middleware } from './http.ts';
import { backConfigOf, type EndpointConfig, endpointSchema, type MiddlewareConfig } from './settings.ts';
import { endpointSigner } from './signer.ts';

export * from './settings.ts';

/** Longer than a gateway keeps an idle connection, so that none is closed under a request. */
const KEEP_ALIVE_MS = 65_000;

interface EndpointBase {
  /** The public key that addresses pin. */
  readonly key: string;
  /** Whether a new call could be served now. */
  ready(): Promise<boolean>;
  /** Stops now. Open calls end as "outcome unknown". */
  close(): Promise<void>;
}

export interface EndpointMiddleware extends EndpointBase {
  /** Answers under `/.well-known/tacet-endpoint/`, and passes other requests on. Mount it before any body parser. */
  readonly middleware: Middleware;
}

export interface Endpoint extends EndpointBase {
  /** For a gateway's `endpoints`. */
  readonly url: string;
  /** Takes no new connections, lets open calls finish for up to `drainTimeout`, and closes. */
  drain(): Promise<void>;
}

interface OpenEndpoint extends EndpointMiddleware {
  busy(): boolean;
  reload(next: MiddlewareConfig): Promise<void>;
}

export function openEndpoint(config: MiddlewareConfig, logger: Logger): Promise<OpenEndpoint> {
  return assemble(async (own, close) => {
    const [backConfig, gatewaySecret] = [backConfigOf(config), readLinkSecret(config.gatewaySecretFile)];
    const state = own(
      await openState({ data: config.data, identityFile: config.identityFile }, logger, { serve: true }),
    );
    const { store, identity } = state;
    checkRole(await readPublished(store), 'endpoint');
    await writePublished(store, { relayUrl: '', agents: [INNER_AGENT], endpoint: true });
    const ownAddress = cardAddress(config.address, identity.publicKey);

    // Of the ring, only the secrets of its periods are used: cA2A's channel keys come from them, and are erased with them.
    const periods = { ...frontSchema.parse({ relayUrl: '', tokens: 'off' }), keyPeriod: config.keyPeriod };
    const ring = own(await openRing(periods, state, logger));
    ring.follow();
    const address = (): string => ownAddress;
    const service = own(await startBack({ config: backConfig, store, identity, ring, address, logger }));
    await loadSuite();
    const signer = await endpointSigner(state);
    const groups = own(new Groups(signer));
    own({ close: observe(groups) });
    const parts = { signer, groups, markers: new Markers(store), service, logger };
    const routes = own(new EndpointRoutes(parts, gatewaySecret));
    return {
      key: identity.publicKey,
      middleware: routes.middleware,
      ready: () =>
        store.ping().then(
          () => true,
          () => false,
        ),
      busy: () => routes.busy,
      async reload(next): Promise<void> {
        const secret = readLinkSecret(next.gatewaySecretFile);
        await service.reload(backConfigOf(next));
        routes.require(secret);
      },
      close,
    };
  });
}

const RELOADS = { ...LISTENER_RELOADS, ...BACK_RELOADS, agent: 'always', gatewaySecretFile: 'always' } as const;

export function serveEndpoint(
  config: EndpointConfig,
  logger: Logger,
): Promise<Endpoint & { reload(next: EndpointConfig): Promise<void> }> {
  return assemble(async (own, close) => {
    let [current, tls] = [config, loadTls(config)];
    const { key, middleware, ready, busy, reload } = own(await openEndpoint(config, logger));
    const options = { keepAliveTimeout: KEEP_ALIVE_MS };
    const server = tls ? createTlsServer({ ...options, ...tls }, middleware) : createServer(options, middleware);
    own({ close: () => new Promise((resolve) => server.close(resolve).closeAllConnections()) });
    const { url } = await listen(server, config);
    if (!isLoopback(config.host) && !config.gatewaySecretFile) {
      logger.warn('Whoever reaches this port can call the agent without a token. Set --gateway-secret-file.');
    }

    const show = (next: typeof tls): boolean => {
      const changed = next?.cert !== tls?.cert || next?.key !== tls?.key;
      if (changed && next && server instanceof TlsServer) server.setSecureContext(next);
      tls = next;
      return changed;
    };
    const files = (): (string | undefined)[] => [current.tlsCert, current.tlsKey];
    own(followCertificates({ files, renew: () => show(loadTls(current)), shown: () => tls?.cert }, logger));
    const inTurn = oneAtATime();
    return {
      key,
      url,
      ready: async () => server.listening && (await ready()),
      reload: (next) =>
        inTurn(async () => {
          refuseRestart(restartKeys(config, next, RELOADS).filter((name) => name in endpointSchema.shape));
          const pair = loadTls(next);
          await reload(next);
          current = next;
          show(pair);
        }),
      async drain(): Promise<void> {
        server.close();
        for (const deadline = Date.now() + config.drainTimeout; busy() && Date.now() < deadline; ) await sleep(25);
        await close();
      },
      close,
    };
  });
}

/** What cards list. It is never the gateway's word, which could leave the key out. */
function cardAddress(given: string | undefined, key: string): string {
  if (given === undefined) return OWN_ADDRESS;
  const address = parseAddress(given);
  if (address.endpoint === key) return formatAddress(address);
  throw new TacetError('CONFIG_ERROR', `The address does not end in this endpoint's key, which is ${key}.`);
}

function observe(groups: Groups): () => void {
  const gauge = metrics.getMeter('tacet').createObservableGauge('tacet_endpoint_held', {
    description: 'What the endpoint has keys for, by kind: groups, and key packages that wait for a Welcome.',
  });
  const read: ObservableCallback = (result) => {
    result.observe(groups.counts.groups, { kind: 'group' });
    result.observe(groups.counts.keyPackages, { kind: 'key_package' });
  };
  gauge.addCallback(read);
  return () => gauge.removeCallback(read);
}
