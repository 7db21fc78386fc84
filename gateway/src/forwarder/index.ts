/**
 * The gateway's part for agents that have an endpoint. It stands between the halves, and passes those agents' sealed
 * calls on unread. The front has taken their tokens and marked them. All the rest is the endpoint's work.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@tacet/runtime/log';
import { encodeJson, isObject, type JsonObject, objectsIn, REPLY_LIMITS, readJson } from '@tacet/shared/a2a';
import type { Opening } from '@tacet/shared/call';
import { MLS_PATH, PASS_FIELD, SEALED_OPERATIONS, UPLOAD_FIELD, withOwnAddress } from '@tacet/shared/endpoint';
import { TacetError } from '@tacet/shared/errors';
import { InUse } from '../back/in-use.ts';
import { type Handler, queryOf, type Reply, type ServedCall, type Service } from '../service.ts';
import type { Store } from '../store/store.ts';
import { KeyWatch } from './keys.ts';
import { EndpointLink } from './link.ts';
import { Passes } from './passes.ts';
import type { EndpointEntry } from './settings.ts';

export { readEndpointKey } from './keys.ts';
export { EndpointLink };

/** How long a start, or a list of agents, waits for an endpoint. */
const WAIT_MS = 2000;

export interface ForwarderConfig {
  readonly agents: Readonly<Record<string, unknown>>;
  readonly endpoints: Readonly<Record<string, EndpointEntry>>;
  readonly insecureHttp?: boolean;
}

export interface ForwarderParts {
  readonly config: ForwarderConfig;
  readonly back: Service;
  readonly store: Store;
  readonly identity: { derive(label: string): Uint8Array };
  readonly logger: Logger;
  address(agent: string, endpoint: string): string;
}

export interface Forwarder extends Service {
  /** Nothing for an agent that has no endpoint. Throws if its endpoint has never answered. */
  keyOf(agent: string): string | undefined;
  /** Takes the new endpoints if they are sound and `rest` succeeds. */
  reload(config: ForwarderConfig, rest: () => Promise<void>): Promise<void>;
  close(): Promise<void>;
}

/** Throws unless there is an agent, and each has a name of its own. */
export function checkNames({ agents, endpoints }: ForwarderConfig): void {
  const names = [...Object.keys(agents), ...Object.keys(endpoints)];
  const twice = names.find((name, index) => names.indexOf(name) < index);
  if (twice) throw new TacetError('CONFIG_ERROR', `${twice} is both an agent and an endpoint. Keep one of the two.`);
  if (names.length > 0) return;
  throw new TacetError('CONFIG_ERROR', 'A gateway needs at least one agent. Give --agent NAME=URL, or --endpoint.');
}

export function linksOf({ endpoints, insecureHttp }: ForwarderConfig): EndpointLink[] {
  return Object.entries(endpoints).map(([name, entry]) => new EndpointLink(name, entry, insecureHttp));
}

class Endpoints {
  readonly named: Map<string, { readonly link: EndpointLink; readonly watch: KeyWatch }>;

  constructor(links: readonly EndpointLink[], { store, logger }: ForwarderParts) {
    this.named = new Map(links.map((link) => [link.name, { link, watch: new KeyWatch(link, store, logger) }]));
  }

  started(): Promise<unknown> {
    const tries = [...this.named.values()].map(({ watch }) => watch.started);
    return Promise.race([Promise.all(tries), sleep(WAIT_MS, undefined, { ref: false })]);
  }

  stopWatching(): void {
    for (const { watch } of this.named.values()) watch.close();
  }

  close(): Promise<unknown> {
    this.stopWatching();
    return Promise.all([...this.named.values()].map(({ link }) => link.close()));
  }
}

export async function startForwarder(parts: ForwarderParts): Promise<Forwarder> {
  const { back, identity } = parts;
  const passes = new Passes(identity.derive('mailbox pass'));
  const endpoints = new InUse(new Endpoints(linksOf(parts.config), parts));
  await endpoints.current.started();

  const hasPass = ({ agent, credential }: Opening): boolean => passes.admits(agent, credential, Date.now());
  const sealed = endpoints.handler(({ named }, call) => forward(linkFor(named, call), call));
  const either =
    (plain: Handler): Handler =>
    (call) =>
      endpoints.current.named.has(call.opening.agent) || call.path === MLS_PATH ? sealed(call) : plain(call);
  return {
    handlers: {
      ...back.handlers,
      ...Object.fromEntries(SEALED_OPERATIONS.map((name) => [name, either(back.handlers[name])])),
      // Offers take no token, so without a pass an endpoint's name is answered as any unknown one.
      GetChannelOffer: (call) => (hasPass(call.opening) ? sealed(call) : back.handlers.GetChannelOffer(call)),
      ListAgents: endpoints.handler((current, call) => listAll(current, call, parts)),
    },
    keyPackage: endpoints.handler(async ({ named }, call) => {
      const query = new URLSearchParams({ bytes: queryOf(call, 'GET', MLS_PATH).get('bytes') ?? '0' });
      const body = await linkFor(named, call).fetch('POST', `key-package?${query}`, call.signal);
      const pass = Buffer.from(passes.issue(call.opening.agent, Date.now())).toString('base64url');
      return { status: 200, headers: [[PASS_FIELD, pass]], body };
    }),
    async admitMailbox(opening, callKey): Promise<void> {
      if (!hasPass(opening)) await back.admitMailbox(opening, callKey);
    },
    keyOf(agent): string | undefined {
      const endpoint = endpoints.current.named.get(agent);
      if (endpoint && !endpoint.watch.key) throw keyUnknown(agent);
      return endpoint?.watch.key;
    },
    async reload(config, rest): Promise<void> {
      checkNames(config);
      const links = linksOf(config);
      await rest();
      endpoints.current.stopWatching();
      endpoints.replace(new Endpoints(links, parts));
      await endpoints.current.started();
    },
    close: () => endpoints.close(),
  };
}

export function keyUnknown(agent: string): TacetError {
  return new TacetError(
    'AGENT_UNREACHABLE',
    `The endpoint of ${agent} has not yet given the gateway its key, which is part of the address. Start the endpoint.`,
  );
}

function linkFor(named: Endpoints['named'], { opening }: ServedCall): EndpointLink {
  const link = named.get(opening.agent)?.link;
  if (link) return link;
  throw new TacetError('UNKNOWN_AGENT', 'This gateway has no endpoint of that name. Ask for the current address.');
}

async function forward(link: EndpointLink, call: ServedCall): Promise<Reply> {
  const { opening, openedAt, method, path, body, signal } = call;
  if (method !== 'POST' || path !== MLS_PATH) {
    throw new TacetError(
      'MLS_REQUIRED',
      'This agent takes only sealed calls. Ask for its full address, which ends in agent=NAME:KEY.',
    );
  }
  const headers = { 'content-type': 'application/octet-stream', [UPLOAD_FIELD]: `${Date.now() - openedAt}` };
  const response = await link.send(`calls/${opening.operation}`, { method, headers, body, signal });
  return { status: response.status, headers: [], body: response.body };
}

/** The back half's list, with the public card of each endpoint that answers in time. */
async function listAll({ named }: Endpoints, call: ServedCall, { back, address }: ForwarderParts): Promise<Reply> {
  if (named.size === 0) return back.handlers.ListAgents(call);
  const query = queryOf(call, 'GET', '/agents');
  const agentsIn = async (body: Uint8Array): Promise<JsonObject[]> => {
    const list = await readJson(body, REPLY_LIMITS);
    return isObject(list) ? objectsIn(list.agents) : [];
  };
  const late = sleep(WAIT_MS, [], { ref: false });
  const sealed = [...named].map(async ([name, { link, watch }]): Promise<JsonObject[]> => {
    const asked = link.fetch('GET', `agents?${query}`, call.signal).then(agentsIn);
    const [{ card } = {}]: Partial<JsonObject>[] = await Promise.race([asked.catch(() => []), late]);
    const endpoint = watch.key;
    return endpoint && isObject(card) ? [{ name, endpoint, card: withOwnAddress(card, address(name, endpoint)) }] : [];
  });
  const plain = await back.handlers.ListAgents(call);
  const lists = await Promise.all([agentsIn(plain.body as Uint8Array), ...sealed]);
  return { ...plain, body: encodeJson({ agents: lists.flat() }) };
}
