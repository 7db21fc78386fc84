import { hash } from 'node:crypto';
import { isLegacy } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { CARD_BYTES, type Card, readCard } from '../cards/read.ts';
import { readWhole, replyHeaders } from './answers.ts';
import type { AgentConfig } from './config.ts';
import { isRefusal, needsCredentials, refusalOf } from './faults.ts';
import { findRoutes, type Route, type RouteSettings } from './route.ts';
import type { HttpUpstream } from './upstream.ts';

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

  /** Starts from what the router of the same agent's earlier settings had learned, and reads the card again. */
  inherit(earlier: Router): void {
    this.#known = earlier.#known;
    this.#confirmed = earlier.#confirmed;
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
    const down = hasCode(error, 'AGENT_UNREACHABLE') && endpoint.origin === base.origin;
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
        `no ${config.dialect ?? 'JSON-RPC, HTTP+JSON or gRPC 1.0'} interface`,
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

/** Where A2A has put the card since 0.3, where it did before, and where some 0.3 HTTP+JSON servers keep their only one. */
const CARD_PATHS = ['.well-known/agent-card.json', '.well-known/agent.json', 'v1/card'];
const CARD_DEADLINE_MS = 10_000;

/** The base that an agent's configured URL stands for, which may also be the URL of its card. */
export function baseOf(url: URL): URL {
  const base = new URL(url);
  const folder = url.pathname.replace(/\/(\.well-known\/[^/]+\.json\/?|[^/]+\.json|v1\/card)?$/, '');
  base.pathname = `${folder}/`;
  return base;
}

/** Asks for an agent's card in each place where one is kept. Only an agent that is down or busy ends the search early. */
export async function findCard(upstream: HttpUpstream, url: URL, headers: Fields, signal?: AbortSignal): Promise<Card> {
  const { agent } = upstream;
  const base = baseOf(url);
  const under = (folder: string): string[] => CARD_PATHS.map((path) => folder + path);
  const own = new Set([...(/(\.json|\/v1\/card)$/.test(url.pathname) ? [url.pathname] : []), ...under(base.pathname)]);
  let fault: unknown;
  for (const path of new Set([...own, ...under('/').slice(0, 2)])) {
    const response = await upstream.send(new URL(base.origin + path + base.search), {
      method: 'GET',
      headers: { ...Object.fromEntries(headers), 'a2a-version': '1.0', accept: 'application/json' },
      signal,
      deadlineMs: CARD_DEADLINE_MS,
    });
    const { status } = response;
    const bytes = await readWhole(agent, response.body, CARD_BYTES);
    if ([400, 404, 405, 410, 501].includes(status)) continue;
    try {
      if (status >= 300) throw refusalOf(agent, status, replyHeaders(response));
      const card = readCard(agent, bytes);
      if (own.has(path) || describes(card, base)) return card;
    } catch (error) {
      if (own.has(path)) fault ??= error;
      if (status === 429 || status >= 500) break;
    }
  }
  const advice = `Its URL in the gateway's settings must be the base that holds /${CARD_PATHS[0]}, or the card's own.`;
  throw fault ?? new TacetError('AGENT_BAD_CARD', `The agent "${agent}" has no card (HTTP 404). ${advice}`);
}

/** The card at a host's root may be another agent's. It is this one's if it leads under the base. */
function describes(card: Card, base: URL): boolean {
  const [route] = findRoutes(card, { base: new URL(base.origin) });
  return route !== undefined && `${route.endpoint.pathname}/`.startsWith(base.pathname);
}
