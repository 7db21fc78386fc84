/** The agents behind a gateway: their settings, and calls to them in whichever dialect they speak. */

import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from '@tacet/runtime/log';
import { checkUrl } from '@tacet/runtime/net';
import { A2A_ERRORS, a2aError, type Dialect, type Json, REQUEST_HEADERS } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { type Card, readCardFile } from '../cards/read.ts';
import type { Adapter, AgentAnswer, AgentCall } from './adapter.ts';
import { InternalAddresses } from './addresses.ts';
import { type AgentConfig, loadAuthorities, loadHeaders } from './config.ts';
import { isRefusal, needsCredentials, UnreadableAnswer } from './faults.ts';
import type { GrpcAdapter } from './grpc-adapter.ts';
import { httpAdapters } from './http-adapters.ts';
import { findRoutes, type Route, type RouteSettings } from './route.ts';
import { baseOf, type Description, findCard, Router } from './router.ts';
import { HttpUpstream } from './upstream.ts';

const RETRY_MS = 5000;
const PROBE_MS = 10_000;
const MAX_WARNINGS = 100;

interface AgentHost {
  readonly logger: Logger;
  readonly insecureHttp?: boolean;
  /** Told of each card that the agent serves to an anonymous caller. */
  onCard?(agent: Agent, card: Card): Promise<void>;
}

/** One configured agent. Nothing is asked of it until something is needed. */
export class Agent {
  readonly name: string;
  readonly config: AgentConfig;
  /** The names, in lower case, of the headers that the operator adds. */
  readonly addedHeaders: readonly string[];
  /** The names of the callers' headers that reach it. */
  readonly allowedHeaders: readonly string[];
  readonly addresses: InternalAddresses;
  /** The card that the operator gives in place of the agent's own. */
  readonly cardFile: Card | undefined;
  readonly #url: URL;
  readonly #settings: RouteSettings;
  readonly #upstream: HttpUpstream;
  readonly #adapters: Record<Dialect, Adapter>;
  readonly #options: AgentHost;
  readonly #router: Router;
  readonly #warnings = new Set<string>();
  #grpc: Promise<GrpcAdapter> | undefined;
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(name: string, config: AgentConfig, options: AgentHost) {
    const check = (url: string, what: string): URL =>
      checkUrl(url, `The ${what} of agent ${name}`, options.insecureHttp);
    this.#url = check(config.url, 'URL');
    const base = baseOf(this.#url);
    const endpoint = config.endpoint === undefined ? undefined : check(config.endpoint, 'endpoint');
    const urls = endpoint ? [base, endpoint] : [base];
    const headers = loadHeaders(name, config);

    this.name = name;
    this.config = config;
    this.addedHeaders = Object.keys(headers);
    this.allowedHeaders = [...REQUEST_HEADERS, ...config.forwardHeaders.map((header) => header.toLowerCase())];
    this.addresses = new InternalAddresses(urls);
    this.cardFile = config.card.file === undefined ? undefined : readCardFile(name, config.card.file);
    this.#settings = { base, endpoint, dialect: config.dialect, tenant: config.tenant };
    this.#options = options;
    const requests = { headers, ca: loadAuthorities(name, config), deadlineMs: config.deadline };
    this.#upstream = new HttpUpstream(name, { origins: urls.map(({ origin }) => origin), ...requests });
    this.#adapters = {
      ...httpAdapters(this.#upstream),
      'grpc-1.0': async (...args) => {
        this.#grpc ??= import('./grpc-adapter.ts').then(({ grpcAdapter }) => grpcAdapter(name, requests));
        return (await this.#grpc).call(...args);
      },
    };
    this.#router = new Router(this, this.#settings, {
      failed: (message) => {
        if (!this.#closed) options.logger.warn({ agent: name }, message);
      },
      usedFile: (card) => this.#announce(card),
    });
  }

  /** The same for two names of one agent. */
  get location(): string {
    return this.#settings.base.href;
  }

  /** Where its calls go, unless its card names another port for gRPC. */
  get origin(): string {
    return (this.#settings.endpoint ?? this.#settings.base).origin;
  }

  /** The tenant of a call that names none. Undefined while that depends on a card which the gateway has not had. */
  get tenant(): string | undefined {
    return this.config.tenant ?? this.#router.route?.tenant;
  }

  /** A credential that the operator adds would open the extended card to everyone. */
  get servesExtendedCard(): boolean {
    return this.config.extendedCard ?? this.addedHeaders.length === 0;
  }

  /** For a reload: an agent that is reached as before keeps its route, so that no call waits for its card. */
  inherit(earlier: Agent): void {
    const routing = ({ config: { url, endpoint, dialect, tenant, tenants } }: Agent): unknown[] => [
      url,
      endpoint,
      dialect,
      tenant,
      tenants,
    ];
    // The card file may have changed, and a route that came from it is never asked for again.
    if (this.cardFile || earlier.cardFile || !isDeepStrictEqual(routing(this), routing(earlier))) return;
    this.#router.inherit(earlier.#router);
    this.#upstream.isDotNet = earlier.#upstream.isDotNet;
  }

  /** Tries in the background until the agent has answered once, and then leaves it in peace. */
  discover(): void {
    this.describe().catch((error) => {
      if (!this.#closed && !needsCredentials(error)) this.#retry = setTimeout(() => this.discover(), RETRY_MS).unref();
    });
  }

  /** Its route and card, for a caller with these headers. */
  describe(headers: Fields = []): Promise<Description> {
    return this.#router.describe(headers);
  }

  /** The card as the agent serves it now, to a caller with these headers. */
  async fetchCard(headers: Fields = [], signal?: AbortSignal): Promise<Card> {
    const card = await findCard(this.#upstream, this.#url, headers, signal);
    if (headers.length === 0) await this.#announce(card);
    return card;
  }

  /** The tenant that callers of this card must repeat. */
  tenantIn(card: Card): string | undefined {
    const routed = card.bytes === this.cardFile?.bytes ? this.#router.route : undefined;
    return (routed ?? findRoutes(card, this.#settings)[0])?.tenant ?? this.tenant;
  }

  async call({ dialect, endpoint }: Route, call: AgentCall): Promise<AgentAnswer> {
    try {
      const answer = await this.#adapters[dialect](endpoint, call);
      return 'events' in answer ? { ...answer, events: this.#watched(answer.events) } : answer;
    } catch (error) {
      throw this.#noted(error);
    }
  }

  /**
   * Asks for a task that does not exist, which changes nothing. Resolves if the answer shows that the agent speaks this
   * route's dialect there, and throws the answer otherwise.
   */
  async probe({ dialect, endpoint, tenant }: Route, headers: Fields = []): Promise<void> {
    const params = { ...(tenant && { tenant }), id: randomUUID() };
    const signal = AbortSignal.timeout(PROBE_MS);
    try {
      await this.#adapters[dialect](endpoint, {
        method: 'GetTask',
        params,
        headers,
        signal,
        reserve: async () => {},
      });
    } catch (error) {
      if (signal.aborted) throw new TacetError('AGENT_TIMEOUT', `The agent "${this.name}" did not answer in 10 s.`);
      const foreign = isRefusal(error, [A2A_ERRORS.METHOD_NOT_FOUND.code, A2A_ERRORS.VERSION_NOT_SUPPORTED.code]);
      const spoken = error instanceof UnreadableAnswer || (isRefusal(error) && error.status === 200 && !foreign);
      if (!spoken) throw error;
    }
  }

  /** Tells the operator once. The text must hold nothing of any call's content. */
  warn(text: string): void {
    if (this.#closed || this.#warnings.has(text) || this.#warnings.size >= MAX_WARNINGS) return;
    this.#warnings.add(text);
    this.#options.logger.warn({ agent: this.name }, text);
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#retry);
    await Promise.all([this.#upstream.close(), this.#grpc?.then((grpc) => grpc.close())]);
  }

  async #announce(card: Card): Promise<void> {
    await this.#options.onCard?.(this, card).catch((error) => this.warn(`Its card was not saved: ${messageOf(error)}`));
  }

  async *#watched(events: AsyncIterable<Json>): AsyncGenerator<Json, void> {
    try {
      yield* events;
    } catch (error) {
      throw this.#noted(error);
    }
  }

  #noted(error: unknown): unknown {
    if (error instanceof UnreadableAnswer) {
      this.warn(`An answer of its was refused: ${error.cause.message.replace(/\[\d+\]/g, '[]')}.`);
    } else if (hasCode(error, 'AGENT_BAD_RESPONSE')) {
      this.#router.doubt();
    }
    return error;
  }
}

type Tenanted = Pick<Agent, 'name' | 'origin' | 'tenant' | 'config'>;

/**
 * The tenant to which a call goes, or empty. Another tenant is another agent on the same host, with a verifier and
 * token scopes of its own. So a caller may name only one that the operator lists for this agent, or that its card lists
 * and no other agent of the gateway has.
 */
export function chooseTenant(agent: Tenanted, route: Route, all: readonly Tenanted[], asked = route.tenant): string {
  const others = all.filter((other) => other !== agent);
  const { origin: called, hostname } = route.endpoint;
  if (
    called !== agent.origin &&
    others.some(({ origin, config }) => origin === called && config.url !== agent.config.url)
  ) {
    const message = `The card of agent "${agent.name}" names the port of another agent of this gateway.`;
    throw new TacetError('AGENT_BAD_CARD', `${message} The gateway's operator must set its own with "endpoint".`);
  }
  // Any card on a host may name the same port for gRPC.
  const isShared = (origin: string): boolean =>
    route.dialect === 'grpc-1.0' ? new URL(origin).hostname === hostname : origin === agent.origin;
  if (asked === '' || asked === agent.config.tenant || agent.config.tenants.includes(asked)) return asked;
  const configured = others.filter(({ config }) => config.tenant === asked || config.tenants.includes(asked));
  if (asked === route.tenant) {
    const owner = configured.find(({ origin }) => isShared(origin));
    if (!owner) return asked;
    const message = `The card of agent "${agent.name}" names the tenant of another agent of this gateway.`;
    throw new TacetError('AGENT_BAD_CARD', `${message} The gateway's operator must set its own with "tenant".`);
  }
  // An agent on this host whose card the gateway has not had may turn out to be that tenant.
  const taken = others.some(({ tenant, origin }) => (tenant === undefined ? isShared(origin) : tenant === asked));
  if (route.listedTenants.includes(asked) && configured.length === 0 && !taken) return asked;
  throw a2aError(
    'INVALID_PARAMS',
    "Invalid params: params.tenant is not one that this agent's card or the gateway's operator lists for it.",
  );
}
