/** A session's parts for one gateway: its link and wallet, its agents' policies, its endpoints and its mailboxes. */
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '@tacet/shared/errors';
import { type AgentPolicy, PrivateAgent } from '../calls/agent.ts';
import { GatewayClient } from '../calls/gateway.ts';
import { openDelegation } from '../delegation/index.ts';
import type { LazyLedger } from '../ledger/lazy.ts';
import type { Link } from '../link/index.ts';
import { EndpointClient } from '../mls/index.ts';
import type { Inbox } from '../push/inbox.ts';
import { CallerMailboxes } from '../push/mailboxes.ts';
import type { AgentSettings, SessionSettings, Warn } from '../settings.ts';
import { openWallet } from '../tokens/index.ts';
import { checkProfile, endpointOf, type GatewayPlan, planGateways } from './plan.ts';

export interface SessionGateway {
  readonly plan: GatewayPlan;
  readonly client: GatewayClient;
  readonly mailboxes: CallerMailboxes;
  readonly endpoints: ReadonlyMap<string, EndpointClient>;
  agent(name: string, endpoint?: string): PrivateAgent;
  /** The endpoint key that the session has been given for an agent. */
  pinOf(name: string): string | undefined;
  /** Takes up the settings of an agent that has none of its own so far. */
  learn(agent: AgentSettings): Promise<void>;
  /** Reads all that a reload gives it, and returns the step that applies that. Without `account` it keeps its own. */
  prepare(
    next: GatewayPlan | undefined,
    settings: SessionSettings,
    account?: () => Account,
  ): Promise<() => Promise<void>>;
}

export type Account = SessionSettings['account'];

/** What a gateway's parts take from their session. */
interface FromSession {
  readonly ledger: LazyLedger;
  readonly inbox: Inbox;
  readonly warn: Warn;
  readonly oneShot: boolean | undefined;
  /** For an agent that has no settings of its own. A reload changes it. */
  commonPolicy(): AgentPolicy;
  openLink(): Promise<Link>;
  resume(mailboxes: CallerMailboxes): Promise<void>;
}

export async function sessionGateway(
  plan: GatewayPlan,
  account: () => Account,
  settings: SessionSettings,
  session: FromSession,
): Promise<SessionGateway> {
  const { ledger, warn } = session;
  let shown: Account;
  const { tunnel, remoteWebhooks } = settings;
  const policies = new Map<string, AgentPolicy>();
  for (const [name, own] of plan.agents) policies.set(name, await policyOf({ ...settings, ...own }));
  const policyFor = (name: string): AgentPolicy => {
    checkProfile(name, plan.agents.get(name), plan.own, settings);
    return policies.get(name) ?? session.commonPolicy();
  };
  const client = new GatewayClient(plan.key, {
    openLink: session.openLink,
    openWallet: (link) => {
      shown = account();
      const own = { gatewayKey: plan.key, account: shown, onWarning: warn, oneShot: session.oneShot };
      return openWallet(link, { ...settings, ...plan.own, ...own });
    },
    warn,
    restored: () => session.resume(mailboxes),
    callDelayMs: plan.own.callDelayMs ?? settings.callDelayMs,
  });
  const endpoints = new Map<string, EndpointClient>();
  const endpointAt = (agent: string, endpoint: string): EndpointClient => {
    const address = { relay: plan.relays[0] ?? '', gatewayKey: plan.key, agent, endpoint };
    const known = endpoints.get(`${agent}:${endpoint}`) ?? new EndpointClient(address, client);
    endpoints.set(`${agent}:${endpoint}`, known);
    return known;
  };
  const agent = (name: string, endpoint?: string): PrivateAgent =>
    new PrivateAgent(
      name,
      policyFor(name),
      client,
      ledger,
      mailboxes,
      warn,
      endpoint ? endpointAt(name, endpoint) : undefined,
    );
  const pinOf = (name: string): string | undefined => endpointOf(plan.agents.get(name));
  const mailboxes: CallerMailboxes = new CallerMailboxes(client, {
    tunnel,
    remoteWebhooks,
    ledger,
    inbox: session.inbox,
    warn,
    agent,
  });
  const prepare: SessionGateway['prepare'] = async (next, nextSettings, nextAccount = account) => {
    const read = new Map<string, AgentPolicy>();
    for (const [name, own] of next?.agents ?? []) read.set(name, await policyOf({ ...nextSettings, ...own }));
    const renews = !client.fault && nextAccount !== account && !isDeepStrictEqual(nextAccount(), shown);
    return async () => {
      policies.clear();
      plan.agents.clear();
      for (const [name, policy] of read) policies.set(name, policy);
      for (const [name, own] of next?.agents ?? []) plan.agents.set(name, own);
      if (next) plan.own.account = next.own.account;
      account = nextAccount;
      if (renews) await client.renewWallet().catch((error) => warn(`The earlier account stays. ${messageOf(error)}`));
    };
  };
  const learn = async (entry: AgentSettings): Promise<void> => {
    const [merged] = planGateways([...plan.agents.values(), entry], settings) as [GatewayPlan];
    for (const [name, own] of merged.agents) {
      if (isDeepStrictEqual(own, plan.agents.get(name))) continue;
      policies.set(name, await policyOf({ ...settings, ...own }));
      plan.agents.set(name, own);
    }
  };
  return { client, mailboxes, endpoints, agent, pinOf, learn, plan, prepare };
}

export async function policyOf(settings: SessionSettings): Promise<AgentPolicy> {
  const { cardKeys, forwardHeaders, binding, keepMessageIds, urlParts, bulk, onProgress } = settings;
  const delegation = settings.delegation && (await openDelegation(settings.delegation));
  return { cardKeys, forwardHeaders, binding, keepMessageIds, urlParts, bulk, onProgress, delegation };
}
