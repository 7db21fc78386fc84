import { hash, randomUUID } from 'node:crypto';
import type { Logger } from '@tacet/runtime/log';
import { checkUrl } from '@tacet/runtime/net';
import { A2A_ERRORS, type Dialect, isLegacy, type Json, REQUEST_HEADERS } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { type Card, readCardFile } from '../cards/read.ts';
import type { Adapter, AgentCall, Answer } from './adapter.ts';
import { InternalAddresses } from './addresses.ts';
import type { AgentConfig } from './config.ts';
import { loadAuthorities, loadHeaders } from './credentials.ts';
import { isRefusal, needsCredentials, UnreadableAnswer } from './faults.ts';
import { baseOf, findCard } from './find-card.ts';
import { httpAdapters } from './http-adapters.ts';
import { findRoutes, type Route, type RouteSettings } from './route.ts';
import { Upstream } from './upstream.ts';

const CARD_FRESH_MS = 60_000;
const RETRY_MS = 5000;
const PROBE_MS = 10_000;
/** How many callers' own descriptions are kept, of an agent that shows its card only to those with credentials. */
const MAX_PERSONAL = 256;
const MAX_WARNINGS = 100;

/** What the gateway knows of an agent. With an endpoint and a dialect configured, calls can do without a card. */
export interface Description {
  readonly route: Route;
  readonly card?: Card;
}

interface AgentOptions {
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
  readonly #upstream: Upstream;
  readonly #adapters: Record<Dialect, Adapter>;
  readonly #options: AgentOptions;
  readonly #personal = new Map<string, { description: Description; staleAt: number }>();
  readonly #warnings = new Set<string>();
  #known: Description | undefined;
  /** The route that the agent has been seen to answer on, where its card left several. */
  #confirmed: string | undefined;
  #staleAt = 0;
  #refreshing: Promise<Description> | undefined;
  #failing = false;
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(name: string, config: AgentConfig, options: AgentOptions) {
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
    this.#upstream = new Upstream(name, {
      origins: urls.map(({ origin }) => origin),
      headers,
      ca: loadAuthorities(name, config),
      deadlineMs: config.deadline,
    });
    this.#adapters = httpAdapters(this.#upstream);
  }

  /** The same for two names of one agent. */
  get location(): string {
    return this.#settings.base.href;
  }

  /** Where its calls go. */
  get origin(): string {
    return (this.#settings.endpoint ?? this.#settings.base).origin;
  }

  /** The tenant of a call that names none. Undefined while that depends on a card which the gateway has not had. */
  get tenant(): string | undefined {
    return this.config.tenant ?? this.#known?.route.tenant;
  }

  /** A credential that the operator adds would open the extended card to everyone. */
  get servesExtendedCard(): boolean {
    return this.config.extendedCard ?? this.addedHeaders.length === 0;
  }

  /** Tries in the background until the agent has answered once, and then leaves it in peace. */
  discover(): void {
    this.describe().catch((error) => {
      if (!this.#closed && !needsCredentials(error)) this.#retry = setTimeout(() => this.discover(), RETRY_MS).unref();
    });
  }

  /**
   * What was last learned, renewed in the background when it is old. Waits only while nothing is known.
   * A caller's headers are used only for an agent that shows its card to nobody else, and only for that caller.
   */
  async describe(headers: Fields = []): Promise<Description> {
    const key = headers.length > 0 && !this.#known ? hash('sha256', JSON.stringify(headers)) : undefined;
    const personal = key === undefined ? undefined : this.#personal.get(key);
    if (personal && Date.now() < personal.staleAt) return personal.description;

    if (!this.#known || Date.now() >= this.#staleAt) {
      this.#refreshing ??= this.#refresh().finally(() => {
        this.#refreshing = undefined;
      });
    }
    try {
      return this.#known ?? (await (this.#refreshing as Promise<Description>));
    } catch (error) {
      if (key === undefined || !needsCredentials(error)) throw error;
      const description = await this.#describe(await this.fetchCard(headers), headers);
      if (this.#personal.size >= MAX_PERSONAL) this.#personal.clear();
      this.#personal.set(key, { description, staleAt: Date.now() + CARD_FRESH_MS });
      return description;
    }
  }

  /** The card as the agent serves it now, to a caller with these headers. */
  async fetchCard(headers: Fields = [], signal?: AbortSignal): Promise<Card> {
    const card = await findCard(this.#upstream, this.#url, headers, signal);
    if (headers.length === 0) await this.#announce(card);
    return card;
  }

  /** The tenant that callers of this card must repeat. */
  tenantIn(card: Card): string | undefined {
    const routed = card.bytes === this.cardFile?.bytes ? this.#known?.route : undefined;
    return (routed ?? findRoutes(card, this.#settings)[0])?.tenant ?? this.tenant;
  }

  async call({ dialect, endpoint }: Route, call: AgentCall): Promise<Answer> {
    try {
      const answer = await this.#adapters[dialect].call(endpoint, call);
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
      await this.#adapters[dialect].call(endpoint, {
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

  close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#retry);
    return this.#upstream.close();
  }

  async #refresh(): Promise<Description> {
    try {
      this.#known = await this.#describe(await this.fetchCard());
      this.#failing = false;
    } catch (error) {
      // An agent that is down may yet have a card of its own, which knows its interfaces better than the file does.
      const down = error instanceof TacetError && /^AGENT_(UNREACHABLE|DISCONNECTED|TIMEOUT)$/.test(error.code);
      const file = down ? undefined : this.cardFile;
      const given = findRoutes(file, this.#settings).length > 0;
      if (!this.#failing && !this.#closed && !(given && file)) {
        const hint = needsCredentials(error) ? " Its card is fetched with each caller's credentials instead." : '';
        this.#options.logger.warn({ agent: this.name }, messageOf(error) + hint);
      }
      this.#failing = true;
      if (given && (!this.#known?.card || this.#known.card === file)) this.#known = await this.#describe(file);
      if (!this.#known) throw error;
      if (given && file) await this.#announce(file);
    }
    this.#staleAt = Date.now() + CARD_FRESH_MS;
    return this.#known;
  }

  async #describe(card: Card | undefined, headers: Fields = []): Promise<Description> {
    const routes = findRoutes(card, this.#settings);
    const route = (routes.length > 1 ? await this.#choose(routes, headers) : undefined) ?? routes[0];
    const fault = (what: string): TacetError =>
      new TacetError('AGENT_BAD_CARD', `The card of agent "${this.name}" ${what}`);
    if (!route) {
      const wanted = this.#settings.dialect ?? 'JSON-RPC or HTTP+JSON';
      throw fault(`offers no ${wanted} interface. The gateway's operator can set the agent's endpoint and dialect.`);
    }
    if (isLegacy(route.dialect) && (this.config.tenant || this.config.tenants.length > 0)) {
      throw fault(
        "offers only A2A 0.3, which has no tenants. The gateway's operator must remove them from its settings.",
      );
    }
    return { card, route };
  }

  async #choose(routes: readonly Route[], headers: Fields): Promise<Route | undefined> {
    const nameOf = ({ dialect, endpoint }: Route): string => `${dialect} ${endpoint}`;
    const confirmed = routes.find((route) => nameOf(route) === this.#confirmed);
    if (confirmed) return confirmed;
    let answered: Route | undefined;
    for (const route of routes) {
      try {
        await this.probe(route, headers);
        this.#confirmed = nameOf(route);
        return route;
      } catch (error) {
        // Something is there, though it wants credentials or serves only sends.
        if (isRefusal(error)) answered ??= route;
      }
    }
    return answered;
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
    } else if (error instanceof TacetError && error.code === 'AGENT_BAD_RESPONSE') {
      // The agent may have come back with other interfaces.
      this.#staleAt = 0;
      this.#confirmed = undefined;
    }
    return error;
  }
}
