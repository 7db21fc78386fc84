import { isDeepStrictEqual } from 'node:util';
import { type Address, parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { type Witnessing, witnessingOf } from '@tacet/shared/tlog';
import { NO_RUNS_AT_HUB } from '../destination/destination.ts';
import {
  type AgentSettings,
  agentShape,
  firstAddress,
  gatewayShape,
  type SessionSettings,
  TUNNEL_UNDER_COVER,
} from '../settings.ts';

type GatewaySettings = Pick<AgentSettings, keyof typeof gatewayShape>;

export interface GatewayPlan {
  readonly key: string;
  /** Best first. */
  readonly relays: string[];
  /** All that were given for it. */
  readonly addresses: Address[];
  /** What its agents' own settings say of it. */
  readonly own: GatewaySettings;
  readonly agents: Map<string, AgentSettings>;
}

const AGENT_KEYS = Object.keys(agentShape) as (keyof typeof agentShape)[];

/** The endpoint key that an agent's addresses pin, if any. */
export function endpointOf(agent: AgentSettings | undefined): string | undefined {
  return agent && parseAddress(firstAddress(agent)).endpoint;
}

/** Groups agents by gateway. */
export function planGateways(agents: readonly AgentSettings[], settings: SessionSettings): GatewayPlan[] {
  const plans = new Map<string, GatewayPlan>();
  for (const entry of agents) {
    const addresses = [entry.address].flat().map(parseAddress);
    if (new Set(addresses.map(({ gatewayKey, agent, endpoint }) => `${gatewayKey} ${agent} ${endpoint}`)).size > 1) {
      throw new TacetError('CONFIG_ERROR', "One agent's addresses may differ only in their relay.");
    }
    const own = Object.entries(entry).filter(([name, value]) => name in gatewayShape && value !== undefined);
    for (const { gatewayKey: key, relay, agent, endpoint } of addresses) {
      const plan: GatewayPlan = plans.get(key) ?? { key, relays: [], addresses: [], own: {}, agents: new Map() };
      plans.set(key, plan);
      plan.addresses.push(...addresses.filter((address) => !plan.addresses.includes(address)));
      if (!plan.relays.includes(relay)) plan.relays.push(relay);
      const [clash] =
        own.find(([name, value]) => !isDeepStrictEqual(plan.own[name as keyof GatewaySettings] ?? value, value)) ?? [];
      if (clash) {
        throw new TacetError('CONFIG_ERROR', `Agents of one gateway share one link, so they must agree on "${clash}".`);
      }
      Object.assign(plan.own, Object.fromEntries(own));
      const given = Object.entries(entry).filter(([, value]) => value !== undefined);
      const earlier = plan.agents.get(agent);
      if (earlier && endpointOf(earlier) !== endpoint) {
        throw new TacetError(
          'CONFIG_ERROR',
          `The agent ${agent} is listed twice, so both must give the same endpoint key.`,
        );
      }
      // An entry that gives only the address stands for the one that gives more.
      const differing = AGENT_KEYS.find(
        (name) => earlier?.[name] && entry[name] && !isDeepStrictEqual(earlier[name], entry[name]),
      );
      if (differing) {
        throw new TacetError(
          'CONFIG_ERROR',
          `The agent ${agent} is listed twice, so both must agree on "${differing}".`,
        );
      }
      plan.agents.set(agent, { ...earlier, ...(Object.fromEntries(given) as AgentSettings) });
    }
  }
  for (const plan of plans.values()) checkShaping(plan, settings);
  return [...plans.values()];
}

/** An agent's own witnesses are its gateway's alone. The session's hold for hubs too. */
export const witnessingFor = ({ addresses, own }: GatewayPlan, settings: SessionSettings): Witnessing | undefined =>
  witnessingOf(addresses, own.witnesses ?? settings.witnesses);

/** A link's witnesses are fixed when it opens, so a later address must not seem to have its own checked. */
export function checkWitnesses(plan: GatewayPlan, address: Address, settings: SessionSettings): void {
  if (!address.witnesses) return;
  const both = { ...plan, addresses: [...plan.addresses, address] };
  if (isDeepStrictEqual(witnessingFor(both, settings), witnessingFor(plan, settings))) return;
  throw new TacetError(
    'CONFIG_ERROR',
    "The address names witnesses that this session's link to its gateway does not check. Open the session with it.",
  );
}

/** What shapes a lane, and so must agree between the gateways behind one hub. `directory` and `ca` are then the hub's. */
const LANE_KEYS = ['profile', 'directory', 'ca', 'rate'] as const;

/** Reads a `via`: one hub, by one relay or several. */
export function parseVia(via: string | readonly string[]): Pick<GatewayPlan, 'key' | 'relays' | 'addresses'> {
  const addresses = [via].flat().map(parseAddress);
  const [key = '', ...others] = new Set(addresses.map(({ gatewayKey }) => gatewayKey));
  if (others.length > 0) throw new TacetError('CONFIG_ERROR', "A hub's addresses may differ only in their relay.");
  if (addresses.some(({ agent }) => agent)) {
    throw new TacetError(
      'BAD_ADDRESS',
      "The address given as via is an agent's. Give the hub's, which has no &agent=.",
    );
  }
  return { key, addresses, relays: [...new Set(addresses.map(({ relay }) => relay))] };
}

/** One plan for each hub that these gateways are behind. With `always`, the session's own hub has one even if none is. */
export function planHubs(plans: readonly GatewayPlan[], settings: SessionSettings, always: boolean): GatewayPlan[] {
  const hubs = new Map<string, GatewayPlan>();
  const add = (via: string | string[], own: GatewaySettings): void => {
    const { key, relays, addresses } = parseVia(via);
    const hub: GatewayPlan = hubs.get(key) ?? {
      key,
      relays: [],
      addresses: [],
      own: { ...own, witnesses: undefined },
      agents: new Map(),
    };
    hubs.set(key, hub);
    hub.addresses.push(...addresses);
    hub.relays.push(...relays.filter((relay) => !hub.relays.includes(relay)));
    checkSameLane(hub, own, settings);
  };
  for (const { own } of plans) {
    const via = own.via ?? settings.via;
    if (via) add(via, own);
  }
  if (always && settings.via && !hubs.has(parseVia(settings.via).key)) add(settings.via, {});
  return [...hubs.values()];
}

export function checkSameLane(hub: GatewayPlan, own: GatewaySettings, settings: SessionSettings): void {
  const clash = LANE_KEYS.find((name) => (hub.own[name] ?? settings[name]) !== (own[name] ?? settings[name]));
  if (!clash) return;
  throw new TacetError('CONFIG_ERROR', `Gateways behind one hub share one lane, so they must agree on "${clash}".`);
}

function checkShaping({ own, agents }: GatewayPlan, settings: SessionSettings): void {
  const wantsRuns = settings.tunnel || [...agents.values()].some((agent) => (agent.bulk ?? settings.bulk) === 'runs');
  if ((own.via ?? settings.via) && wantsRuns) throw new TacetError('CONFIG_ERROR', NO_RUNS_AT_HUB);
  if (settings.tunnel && (own.profile ?? settings.profile) === 'cover') {
    throw new TacetError('CONFIG_ERROR', `${TUNNEL_UNDER_COVER} Add --profile interactive, or drop --tunnel.`);
  }
  for (const [name, agent] of agents) {
    checkProfile(name, agent, own, settings);
    if ((agent.bulk ?? settings.bulk) === 'runs' && (own.runs ?? settings.runs) === false) {
      throw new TacetError('CONFIG_ERROR', '--bulk runs needs runs, which --no-runs rules out. Drop one of them.');
    }
  }
}

/** Refuses an agent that is meant to be under `cover`, but whose gateway's lane another agent has set to sleep. */
export function checkProfile(
  name: string,
  agent: AgentSettings | undefined,
  gateway: GatewaySettings,
  settings: SessionSettings,
): void {
  if (gateway.profile !== 'interactive' || (agent?.profile ?? settings.profile) !== 'cover') return;
  throw new TacetError(
    'CONFIG_ERROR',
    `Agents of one gateway share one lane, so another's "profile: interactive" would show when ${name || 'it'} is called. ` +
      'Set it for each of them, or use "bulk: runs" in its place.',
  );
}

/**
 * One gateway's account secret. An operator must never be shown the secret that another gave, so the common one is used
 * only where no other gateway could be meant. `needsTokens` has the answer of each gateway that has been reached.
 */
export function accountFor(
  plan: GatewayPlan,
  plans: readonly GatewayPlan[],
  common: AgentSettings['account'],
  needsTokens: ReadonlyMap<string, boolean>,
): AgentSettings['account'] {
  if (plan.own.account || !common) return plan.own.account;
  if (plans.length === 1) return common;
  if (!needsTokens.get(plan.key)) return undefined;
  const rivals = plans.filter((other) => other !== plan && !other.own.account && needsTokens.get(other.key) !== false);
  if (rivals.length === 0) return common;
  if (rivals.some(({ key }) => needsTokens.has(key))) {
    throw new TacetError(
      'CONFIG_ERROR',
      'One account secret was given for several gateways, and each would see it. Give each agent its own account.',
    );
  }
  throw new TacetError(
    'GATEWAY_UNREACHABLE',
    'The one account secret may be meant for another gateway, which cannot be reached. Give each agent its own account.',
  );
}
