import type { Logger } from '@tacet/runtime/log';
import { checkUrl } from '@tacet/runtime/net';
import { type JsonObject, REQUEST_HEADERS } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { CARD_BYTES, type Card, readCard } from '../cards/read.ts';
import { InternalAddresses } from './addresses.ts';
import type { AgentConfig } from './config.ts';
import { loadAuthorities, loadHeaders } from './credentials.ts';
import { refusalOf } from './faults.ts';
import { callJsonRpc } from './jsonrpc.ts';
import { chooseRoute, findRoute, type Route, type RouteSettings } from './route.ts';
import { type AgentCall, type Answer, replyHeaders, Upstream } from './upstream.ts';

const CARD_PATH = '/.well-known/agent-card.json';
const CARD_DEADLINE_MS = 10_000;
const CARD_FRESH_MS = 60_000;
const RETRY_MS = 5000;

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
  readonly #settings: RouteSettings;
  readonly #upstream: Upstream;
  readonly #options: AgentOptions;
  #known: Description | undefined;
  #staleAt = 0;
  #refreshing: Promise<Description> | undefined;
  #warned = false;
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(name: string, config: AgentConfig, options: AgentOptions) {
    const check = (url: string, what: string): URL =>
      checkUrl(url, `The ${what} of agent ${name}`, options.insecureHttp);
    const base = check(config.url, 'URL');
    base.pathname = `${base.pathname.replace(CARD_PATH, '').replace(/\/$/, '')}/`;
    const endpoint = config.endpoint === undefined ? undefined : check(config.endpoint, 'endpoint');
    const urls = endpoint ? [base, endpoint] : [base];
    const headers = loadHeaders(name, config);

    this.name = name;
    this.config = config;
    this.addedHeaders = Object.keys(headers);
    this.allowedHeaders = [...REQUEST_HEADERS, ...config.forwardHeaders.map((header) => header.toLowerCase())];
    this.addresses = new InternalAddresses(urls);
    this.#settings = { base, endpoint, dialect: config.dialect };
    this.#options = options;
    this.#upstream = new Upstream(name, {
      origins: urls.map(({ origin }) => origin),
      headers,
      ca: loadAuthorities(name, config),
      deadlineMs: config.deadline,
    });
  }

  /** The same for two names of one agent. */
  get location(): string {
    return this.#settings.base.href;
  }

  /** A credential that the operator adds would open the extended card to everyone. */
  get servesExtendedCard(): boolean {
    return this.config.extendedCard ?? this.addedHeaders.length === 0;
  }

  /** Tries in the background until the agent has answered once, and then leaves it in peace. */
  discover(): void {
    this.describe().catch(() => {
      if (!this.#closed) this.#retry = setTimeout(() => this.discover(), RETRY_MS).unref();
    });
  }

  /** What was last learned, renewed in the background when it is old. Waits only while nothing is known. */
  async describe(): Promise<Description> {
    if (!this.#known || Date.now() >= this.#staleAt) {
      this.#refreshing ??= this.#refresh().finally(() => {
        this.#refreshing = undefined;
      });
    }
    return this.#known ?? (this.#refreshing as Promise<Description>);
  }

  /** The card as the agent serves it now, to a caller with these headers. */
  async fetchCard(headers: Fields = [], signal?: AbortSignal): Promise<Card> {
    const { base } = this.#settings;
    const response = await this.#upstream.send(new URL(`.${CARD_PATH}${base.search}`, base), {
      method: 'GET',
      headers: { ...Object.fromEntries(headers), 'a2a-version': '1.0', accept: 'application/json' },
      signal,
      deadlineMs: CARD_DEADLINE_MS,
    });
    const bytes = await this.#upstream.bytes(response.body, CARD_BYTES);
    if (response.status === 404) {
      const advice = `Its URL in the gateway's settings must be the base that holds ${CARD_PATH}.`;
      throw new TacetError('AGENT_BAD_CARD', `The agent "${this.name}" has no card (HTTP 404). ${advice}`);
    }
    if (response.status !== 200) throw refusalOf(this.name, response.status, replyHeaders(response));
    const card = await readCard(this.name, bytes);
    if (headers.length === 0) {
      await this.#options.onCard?.(this, card).catch((error) => {
        if (!this.#closed)
          this.#options.logger.warn({ agent: this.name }, `Its card was not saved: ${messageOf(error)}`);
      });
    }
    return card;
  }

  /** The tenant that callers of this card must repeat. */
  tenantIn(card: JsonObject): string | undefined {
    return (findRoute(card, this.#settings) ?? this.#known?.route)?.tenant;
  }

  async call({ dialect, endpoint }: Route, call: AgentCall): Promise<Answer> {
    try {
      if (dialect === 'jsonrpc-1.0') return await callJsonRpc(this.#upstream, endpoint, call);
      const { callTranslated } = await import('./translated.ts');
      return await callTranslated(this.#upstream, endpoint, dialect, call);
    } catch (error) {
      // The agent may have come back with other interfaces.
      if (error instanceof TacetError && error.code === 'AGENT_BAD_RESPONSE') this.#staleAt = 0;
      throw error;
    }
  }

  close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#retry);
    return this.#upstream.close();
  }

  async #refresh(): Promise<Description> {
    const { endpoint, dialect } = this.#settings;
    try {
      const card = await this.fetchCard();
      this.#known = { card, route: chooseRoute(this.name, card.fields, this.#settings) };
      this.#warned = false;
    } catch (error) {
      if (!this.#warned && !this.#closed) this.#options.logger.warn({ agent: this.name }, messageOf(error));
      this.#warned = true;
      this.#known ??= endpoint && dialect ? { route: { endpoint, dialect } } : undefined;
      if (!this.#known) throw error;
    }
    this.#staleAt = Date.now() + CARD_FRESH_MS;
    return this.#known;
  }
}
