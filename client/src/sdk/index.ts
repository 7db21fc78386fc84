import { AgentCard, StreamResponse } from '@a2a-js/sdk';
import { type AgentCardResolver, type Client, ClientFactory, type TransportFactory } from '@a2a-js/sdk/client';
import { parseSettings } from '@tacet/runtime/settings';
import { isObject, type JsonObject, RpcError, reasonOf } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { addressesIn, checkSignature, privateInterfaces, withInterfaces } from '../calls/card.ts';
import { plain } from '../calls/reply.ts';
import type { Lifecycle } from '../lifecycle.ts';
import {
  type GatewayStatus,
  JsonSession,
  type ListedAgent,
  type PrivateAgent,
  type SessionMode,
} from '../session/index.ts';
import {
  type AgentOptions,
  agentSchema,
  type ClientOptions,
  firstAddress,
  sessionSchema,
  warnOnce,
} from '../settings.ts';
import { transportTo } from './transport.ts';

/** An address, a card that lists the private binding, or an address with settings of its own. */
export type Target = string | AgentCard | AgentOptions;

/** A push event, or the mark of events that were lost to a full or expired mailbox: then fetch the task. */
export type Notification = { readonly address: string; readonly taskId: string | undefined } & (
  | { readonly event: StreamResponse; readonly gap?: undefined }
  | { readonly event?: undefined; readonly gap: true }
);

/** Links to a fixed set of gateways, or with `via` to any behind that hub, and the SDK's means to call their agents. */
export interface Session extends Lifecycle {
  /** For a `ClientFactory` of your own. Give it no other transport, or the SDK may pick a direct one. */
  readonly transport: TransportFactory;
  /** Takes an address as its base URL. The card that it gives lists the private interface alone. */
  readonly cardResolver: AgentCardResolver;
  /** A client for any agent of this session's gateways. An address costs one call, for the card. */
  clientFor(target: Target): Promise<Client>;
  /** The agents at an address's gateway, or those with a skill of this id, name or tag. */
  agents(address: string, skill?: string): Promise<ListedAgent<AgentCard>[]>;
  /**
   * The events of webhooks whose `url` is `INBOX`, those of earlier runs included, until the session closes.
   * An event counts as delivered when the loop moves on or is left.
   */
  notifications(): AsyncGenerator<Notification>;
  status(): Promise<GatewayStatus[]>;
}

export interface Connection extends Session {
  readonly client: Client;
}

/**
 * Opens one link to each gateway among `targets`, and makes no call.
 *
 * @example
 * const session = await openSession([billing, search]);
 * const client = await session.clientFor(billing);
 */
export function openSession(targets: readonly Target[], options: ClientOptions = {}): Promise<Session> {
  return openSessionWith(targets, options, {});
}

export async function openSessionWith(
  targets: readonly Target[],
  options: ClientOptions,
  mode: SessionMode,
): Promise<Session> {
  const settings = parseSettings(sessionSchema, options);
  const { binding } = settings;
  if (!Array.isArray(targets)) throw new TacetError('CONFIG_ERROR', 'A session takes an array of addresses or cards.');
  const agents = [];
  for (const target of targets) {
    if (isCard(target) && settings.cardKeys) await checkSignature(jsonOf(target), settings.cardKeys);
    const address = isCard(target) ? addressesIn(jsonOf(target), binding) : target;
    agents.push(parseSettings(agentSchema, isObject(address) ? address : { address }));
  }
  const core = await JsonSession.open(agents, settings, mode);

  const agentAt = (address: string): Promise<PrivateAgent> => core.reach({ address }).then(() => core.agent(address));
  const transport: TransportFactory = {
    protocolName: binding,
    create: async (address) => transportTo(await agentAt(address), binding),
  };
  // The address in hand wins over the one in the served card, which may name another relay.
  const cardAt = (address: string, card: JsonObject): AgentCard => {
    const [entry] = privateInterfaces(card, binding);
    const only = { ...entry, url: address, protocolBinding: binding, protocolVersion: '1.0' };
    return AgentCard.fromJSON(plain(withInterfaces(card, [only])));
  };
  const cardResolver: AgentCardResolver = {
    resolve: async (address) => cardAt(address, await (await agentAt(address)).card().catch(asTacetError)),
  };
  const factory = new ClientFactory({ transports: [transport], cardResolver });

  return {
    transport,
    cardResolver,
    async clientFor(target): Promise<Client> {
      if (!isCard(target)) {
        const agent = parseSettings(agentSchema, typeof target === 'string' ? { address: target } : target);
        await core.reach(agent);
        return factory.createFromUrl(firstAddress(agent));
      }
      const card = jsonOf(target);
      const [address] = addressesIn(card, binding);
      return factory.createFromAgentCard(cardAt(address, await (await agentAt(address)).checked(card)));
    },
    async agents(address, skill): Promise<ListedAgent<AgentCard>[]> {
      const listed = await core.agents(address, skill).catch(asTacetError);
      return listed.map((agent) => ({ ...agent, card: AgentCard.fromJSON(plain(agent.card)) }));
    },
    async *notifications(): AsyncGenerator<Notification> {
      await core.listen();
      for await (const { event, ...source } of core.inbox.events()) {
        yield event === undefined
          ? { ...source, gap: true }
          : { ...source, event: StreamResponse.fromJSON(plain(event)) };
      }
    },
    status: () => core.status(),
    close: core.close,
    destroy: core.destroy,
    closed: core.closed,
  };
}

/**
 * Opens a session with one agent, and gives the official SDK's client for it.
 * A card that does not list the private binding is refused, unless `allowDirect` says to call it in the open.
 *
 * @example
 * const { client, close } = await connect('https://relay.example/ohttp#gateway=KEY&agent=billing');
 * const task = await client.getTask({ id, tenant: '' });
 * await close();
 */
export async function connect(
  target: Target,
  { allowDirect = false, ...options }: ClientOptions & { readonly allowDirect?: boolean } = {},
): Promise<Connection> {
  const { binding, cardKeys, onWarning, via } = parseSettings(sessionSchema, options);
  if (allowDirect && via) throw new TacetError('CONFIG_ERROR', 'allowDirect would leave the hub out. Drop it, or via.');
  if (allowDirect && isCard(target) && privateInterfaces(jsonOf(target), binding).length === 0) {
    if (cardKeys) await checkSignature(jsonOf(target), cardKeys);
    warnOnce(onWarning)(
      'The card does not list the private binding, so calls go straight to the agent, which sees your address.',
    );
    const client = await new ClientFactory().createFromAgentCard(target);
    return { ...(await openSession([], options)), client };
  }
  const session = await openSession([target], options);
  try {
    return { ...session, client: await session.clientFor(target) };
  } catch (error) {
    // Cutting a lane to a hub short would show its relay that the gateway had failed.
    if (via ?? (isObject(target) && target.via)) void session.close();
    else await session.destroy();
    throw error;
  }
}

function isCard(target: Target): target is AgentCard {
  if (typeof target === 'string') return false;
  if (typeof target !== 'object' || target === null || target instanceof URL) {
    throw new TacetError('BAD_ADDRESS', 'An address must be a string. Check that its variable is set.');
  }
  if (Array.isArray(target)) throw new TacetError('BAD_ADDRESS', 'Give one address. For several, use openSession.');
  return !('address' in target);
}

/** A card as ProtoJSON, whether it came as that or as the SDK's own value. */
function jsonOf(card: AgentCard): JsonObject {
  const inMemory = Object.values(card.securitySchemes ?? {}).some((scheme) => scheme.scheme?.$case);
  return JSON.parse(JSON.stringify(inMemory ? AgentCard.toJSON(card) : card));
}

function asTacetError(error: unknown): never {
  throw error instanceof RpcError ? TacetError.passOn(reasonOf(error.error) ?? 'AGENT_ERROR', error.message) : error;
}
