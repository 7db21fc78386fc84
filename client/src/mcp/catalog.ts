/** Which agents are offered, under which names, and what their cards say. */
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { AGENT_NAME } from '@tacet/shared/call';
import { parseAddress } from '@tacet/shared/directory';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import type { JsonSession, ListedAgent } from '../session/index.ts';
import type { Warn } from '../settings.ts';
import { OWN_TOOLS } from './tools.ts';

/** Each fetch costs a token. */
const FRESH_MS = 300_000;
/** A host may list its tools only once, so what it lacks is asked for again after these pauses. */
const RETRY_MS = [2000, 5000, 15_000, 60_000];
const MAX_LISTED_TOOLS = 128;

export interface CatalogOptions {
  /** Tools are listed while it opens. */
  readonly session: Promise<JsonSession>;
  /** By name, which is empty for one that the user gave none. An address without an agent offers all of its gateway's. */
  readonly addresses: readonly (readonly [name: string, address: string])[];
  /** The user's own headers, never a host's. */
  readonly headers?: Fields;
  readonly warn: Warn;
}

export interface OfferedAgent {
  readonly tool: string;
  readonly address: string;
  readonly card: CachedDocument<JsonObject>;
}

interface GatewayListing {
  readonly address: string;
  readonly agents: CachedDocument<ListedAgent<JsonObject>[]>;
}

/** A document from a gateway. The last good one is kept through faults. */
class CachedDocument<T> {
  value: T | undefined;
  fault: unknown;
  readonly #fetch: () => Promise<T>;
  readonly #changed: (value: T | undefined) => void;
  readonly #warn: Warn;
  #fetching: Promise<void> | undefined;
  #freshUntil = 0;
  #failures = 0;

  constructor(fetch: () => Promise<T>, changed: (value: T | undefined) => void, warn: Warn) {
    this.#warn = warn;
    this.#fetch = fetch;
    this.#changed = changed;
  }

  set(value: T): void {
    const isNew = !isDeepStrictEqual(value, this.value);
    [this.value, this.fault, this.#freshUntil] = [value, undefined, Date.now() + FRESH_MS];
    if (isNew) this.#changed(value);
  }

  /** Fetches it unless it is fresh. Never rejects. */
  async refresh(): Promise<void> {
    if (Date.now() < this.#freshUntil) return;
    this.#fetching ??= this.#fetch()
      .then(
        (value) => this.set(value),
        (fault) => {
          this.fault = fault;
          if (hasCode(fault, 'CARD_SIGNATURE')) this.value = undefined;
          // A host shows only that a tool or its skills are missing.
          if (!this.value && this.#failures === 0)
            this.#warn(`A card or a list of agents is missing. ${messageOf(fault)}`);
          const pause = RETRY_MS[this.#failures++];
          if (pause && !this.value) setTimeout(() => this.refresh(), pause).unref();
        },
      )
      .finally(() => {
        this.#fetching = undefined;
      });
    return this.#fetching;
  }

  /** Any that is held will do: a fetch before each call would cost time, and show the gateway a habit. */
  async get(): Promise<T> {
    if (!this.value) await this.refresh();
    if (!this.value) throw this.fault;
    return this.value;
  }
}

const identityOf = (address: string): string => {
  const { gatewayKey, agent } = parseAddress(address);
  return `${gatewayKey} ${agent}`;
};

export class Catalog {
  /** By tool name. A name stays with its agent for the life of the server. */
  readonly agents = new Map<string, OfferedAgent>();
  readonly #options: CatalogOptions;
  readonly #changed: () => void;
  readonly #byIdentity = new Map<string, OfferedAgent>();
  readonly #gateways = new Map<string, GatewayListing>();
  /** What the list of tools is made from. */
  readonly #sources: Pick<CachedDocument<unknown>, 'value' | 'fault' | 'refresh'>[] = [];
  /** Of the gateways all of whose agents are offered. */
  readonly #lists: GatewayListing['agents'][] = [];

  constructor(options: CatalogOptions, changed: () => void) {
    this.#options = options;
    this.#changed = changed;
    // Those that name an agent come first, so that no gateway's list can take their names.
    const parsed = options.addresses.map(([name, address]) => ({ name, address, ...parseAddress(address) }));
    for (const { name, address, agent } of parsed) {
      if (agent && (name || !this.offered(address))) this.#sources.push(this.#offer(name || agent, address).card);
    }
    const whole = parsed.filter(({ agent }) => !agent);
    for (const { name, address, gatewayKey, agent } of [...whole, ...parsed]) {
      if (this.#gateways.has(gatewayKey)) continue;
      const prefix = name || (whole.length > 1 ? gatewayKey.slice(0, 6) : '');
      const agents = new CachedDocument(
        async () => (await (await options.session).agents(address)).filter(({ name }) => AGENT_NAME.test(name)),
        (listed = []) => (agent ? undefined : this.#offerAll(gatewayKey, prefix, listed)),
        options.warn,
      );
      this.#gateways.set(gatewayKey, { address, agents });
      if (agent) continue;
      this.#sources.push(agents);
      this.#lists.push(agents);
    }
  }

  offered(address: string): OfferedAgent | undefined {
    return this.#byIdentity.get(identityOf(address));
  }

  /** Brings the cards up to date, and waits at most `waitMs` for those that have not been tried yet. */
  async refresh(waitMs: number): Promise<void> {
    const first = this.#sources.flatMap((source) => {
      const refreshed = source.refresh();
      return source.value || source.fault ? [] : refreshed;
    });
    await within(waitMs, Promise.all(first));
  }

  /** Looks for a tool in the lists that have not arrived. While one is missing, it throws the cause in place of finding nothing. */
  async find(tool: string, waitMs: number): Promise<OfferedAgent | undefined> {
    const missing = this.#lists.filter(({ value }) => !value);
    const arrivals = missing.map((list) => list.refresh());
    const found = new Promise<void>((resolve) => {
      for (const arrival of arrivals) void arrival.then(() => this.agents.has(tool) && resolve());
    });
    await within(waitMs, Promise.race([found, Promise.all(arrivals)]));
    const list = missing.find(({ value }) => !value);
    if (!list || this.agents.has(tool)) return this.agents.get(tool);
    throw (
      list.fault ?? new TacetError('GATEWAY_UNREACHABLE', 'A list of agents has not arrived yet. Nothing was sent.')
    );
  }

  /** Each gateway's whole list, so that none learns what is being looked for. */
  async listings(waitMs: number): Promise<GatewayListing[]> {
    const gateways = [...this.#gateways.values()];
    await within(waitMs, Promise.all(gateways.map(({ agents }) => agents.refresh())));
    return gateways;
  }

  #offerAll(gatewayKey: string, prefix: string, listed: readonly ListedAgent<JsonObject>[]): void {
    let count = [...this.#byIdentity.keys()].filter((identity) => identity.startsWith(gatewayKey)).length;
    for (const { name, address, card } of listed) {
      const known = this.offered(address);
      // One with an entry of its own may have keys of its own for its card.
      if (known && this.#sources.includes(known.card)) continue;
      if (known || count++ < MAX_LISTED_TOOLS) {
        (known ?? this.#offer(prefix ? `${prefix}_${name}` : name, address)).card.set(card);
      } else {
        this.#options.warn(`Only ${MAX_LISTED_TOOLS} of a gateway's agents are offered. Give the others' addresses.`);
      }
    }
  }

  #offer(name: string, address: string): OfferedAgent {
    // MCP allows dots and 128 characters, which most models' own interfaces refuse.
    const stem = name.replace(/[^\w-]/g, '_').slice(0, 64);
    let tool = stem;
    for (let n = 2; this.agents.has(tool) || Object.hasOwn(OWN_TOOLS, tool); n++) tool = `${stem.slice(0, 59)}_${n}`;
    const { session, headers, warn } = this.#options;
    const card = new CachedDocument(async () => (await session).agent(address).card({ headers }), this.#changed, warn);
    const offered = { tool, address, card };
    this.agents.set(tool, offered);
    this.#byIdentity.set(identityOf(address), offered);
    return offered;
  }
}

/** Waits for `work`, but no longer than `ms`, nor past an abort. */
export async function within(ms: number, work: Promise<unknown>, signal?: AbortSignal): Promise<void> {
  const over = new AbortController();
  const either = AbortSignal.any(signal ? [over.signal, signal] : [over.signal]);
  await Promise.race([work, sleep(ms, undefined, { signal: either }).catch(() => {})]).finally(() => over.abort());
}
