import { hash } from 'node:crypto';
import { isLegacy } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { Card } from '../cards/read.ts';
import type { AgentConfig } from './config.ts';
import { isRefusal, needsCredentials } from './faults.ts';
import { findRoutes, type Route, type RouteSettings } from './route.ts';

const CARD_FRESH_MS = 60_000;
/** How many callers' own descriptions are kept, of an agent that shows its card only to those with credentials. */
const MAX_PERSONAL = 256;

/** What the gateway knows of an agent. With an endpoint and a dialect configured, calls can do without a card. */
export interface Description {
  readonly route: Route;
  readonly card?: Card;
}

/** What a router needs of its agent. */
export interface Routed {
  readonly name: string;
  readonly config: AgentConfig;
  readonly cardFile: Card | undefined;
  fetchCard(headers?: Fields): Promise<Card>;
  probe(route: Route, headers: Fields): Promise<void>;
}

interface RouterEvents {
  /** The first of a run of failures to get a route from the agent's own card. */
  failed(message: string): void;
  /** The card file stands in for a card that the agent does not have. */
  usedFile(card: Card): Promise<void>;
}

/** Keeps the route to one agent: from its own card, or else from the operator's card file or settings. */
export class Router {
  readonly #agent: Routed;
  readonly #settings: RouteSettings;
  readonly #events: RouterEvents;
  readonly #personal = new Map<string, { description: Description; staleAt: number }>();
  #known: Description | undefined;
  /** The route that the agent has been seen to answer on, where its card left several. */
  #confirmed: string | undefined;
  #staleAt = 0;
  #refreshing: Promise<Description> | undefined;
  #failing = false;

  constructor(agent: Routed, settings: RouteSettings, events: RouterEvents) {
    this.#agent = agent;
    this.#settings = settings;
    this.#events = events;
  }

  /** The route for anonymous callers, once there is one. */
  get route(): Route | undefined {
    return this.#known?.route;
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
      const description = await this.#describe(await this.#agent.fetchCard(headers), headers);
      if (this.#personal.size >= MAX_PERSONAL) this.#personal.clear();
      this.#personal.set(key, { description, staleAt: Date.now() + CARD_FRESH_MS });
      return description;
    }
  }

  /** The agent may have come back with other interfaces, so the next call has its card read again. */
  doubt(): void {
    this.#staleAt = 0;
    this.#confirmed = undefined;
  }

  /** Rejects only while nothing is known. */
  async #refresh(): Promise<Description> {
    try {
      this.#known = await this.#describe(await this.#agent.fetchCard());
      this.#failing = false;
    } catch (error) {
      const fallback = this.#known ? undefined : await this.#withoutOwnCard(error);
      if (!this.#failing && !fallback?.card) {
        const personal = !this.#known && !fallback && needsCredentials(error);
        this.#events.failed(
          messageOf(error) + (personal ? " Each caller's credentials will be tried for its card." : ''),
        );
      }
      this.#failing = true;
      this.#known ??= fallback;
      if (!this.#known) throw error;
    }
    this.#staleAt = Date.now() + CARD_FRESH_MS;
    return this.#known;
  }

  async #withoutOwnCard(error: unknown): Promise<Description | undefined> {
    const { base, endpoint = base } = this.#settings;
    // An agent that is down may yet have a card, with a tenant that no call should go without.
    const down = error instanceof TacetError && error.code === 'AGENT_UNREACHABLE' && endpoint.origin === base.origin;
    if (down) return undefined;
    const { cardFile } = this.#agent;
    const description = await this.#describe(cardFile).catch(() => undefined);
    if (description && cardFile) await this.#events.usedFile(cardFile);
    return description;
  }

  async #describe(card: Card | undefined, headers: Fields = []): Promise<Description> {
    const { name, config } = this.#agent;
    const routes = findRoutes(card, this.#settings);
    const route = (routes.length > 1 ? await this.#choose(routes, headers) : undefined) ?? routes[0];
    const fault = (what: string, cure: string): TacetError =>
      new TacetError('AGENT_BAD_CARD', `The card of agent "${name}" offers ${what}. The gateway's operator ${cure}.`);
    if (!route) {
      throw fault(
        `no ${config.dialect ?? 'JSON-RPC or HTTP+JSON'} interface`,
        "can set the agent's endpoint and dialect",
      );
    }
    if (isLegacy(route.dialect) && (config.tenant || config.tenants.length > 0)) {
      throw fault('only A2A 0.3, which has no tenants', 'must remove them from its settings');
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
        await this.#agent.probe(route, headers);
        this.#confirmed = nameOf(route);
        return route;
      } catch (error) {
        // Something is there, though it wants credentials or serves only sends.
        if (isRefusal(error)) answered ??= route;
      }
    }
    return answered;
  }
}
