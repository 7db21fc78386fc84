import { isDeepStrictEqual } from 'node:util';
import { refuseRestart } from '@tacet/runtime/reload';
import { type JsonObject, objectsIn, textOf } from '@tacet/shared/a2a';
import { type Address, type Directory, formatAddress, isPublicKey, parseAddress } from '@tacet/shared/directory';
import { type ErrorCode, hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import type { AgentPolicy, PrivateAgent } from '../calls/agent.ts';
import { leadingTo } from '../calls/card.ts';
import { GatewayClient } from '../calls/gateway.ts';
import { documentOf } from '../calls/reply.ts';
import { linkClosed } from '../destination/destination.ts';
import { LazyLedger } from '../ledger/lazy.ts';
import { type Lifecycle, lifecycleOf } from '../lifecycle.ts';
import { type Link, type LinkOptions, type LinkStatus, openLink } from '../link/index.ts';
import { Inbox } from '../push/inbox.ts';
import type { CallerMailboxes } from '../push/mailboxes.ts';
import {
  type AgentSettings,
  agentShape,
  firstAddress,
  type SessionSettings,
  type Warn,
  warnOnce,
} from '../settings.ts';
import { type Balance, openWallet } from '../tokens/index.ts';
import { type Account, policyOf, type SessionGateway, sessionGateway } from './gateway.ts';
import {
  accountFor,
  checkSameLane,
  checkWitnesses,
  type GatewayPlan,
  parseVia,
  planGateways,
  planHubs,
  witnessingFor,
} from './plan.ts';
import { linkRestartKeys } from './reload.ts';
import { openAll } from './start.ts';

export type { PrivateAgent } from '../calls/agent.ts';
export { addressesIn, checkSignature, privateInterfaces } from '../calls/card.ts';
export { describeProgress, FASTER, type TransferProgress } from '../link/progress.ts';
export { readUndelivered } from '../push/deliver.ts';
export { addresses, agentSchema, firstAddress, sessionSchema, sessionShape } from '../settings.ts';
export { parseVia } from './plan.ts';

export type GatewayStatus = Omit<LinkStatus, 'fault' | 'faultsBehind'> & {
  readonly gatewayKey: string;
  readonly tokens: Balance;
  /** Why the gateway cannot be called, or is not answering. It is being tried again. */
  readonly fault?: string;
};

/** Faults that go away by themselves, once a relay or gateway is back. */
const OUTAGES: ErrorCode[] = ['RELAY_UNREACHABLE', 'GATEWAY_UNREACHABLE', 'OVERLOADED', 'STALE_KEY'];
/** What a relay or gateway can cause by itself, and so must not keep a session from its other gateways. */
const REMOTE_FAULTS: ErrorCode[] = [
  ...OUTAGES,
  'RELAY_REFUSED',
  'BAD_RELAY',
  'RUNS_REFUSED',
  'BAD_DIRECTORY',
  'STALE_DIRECTORY',
  'WRONG_GATEWAY_KEY',
  'DIRECTORY_CONTRADICTION',
  'TOO_MANY_RETIREMENTS',
  'KEYS_NOT_WITNESSED',
  'PROFILE_REFUSED',
  'NOT_AT_HUB',
  'HUB_MISFIT',
];

export interface ListedAgent<Card> {
  readonly name: string;
  readonly address: string;
  readonly card: Card;
}

export interface SessionMode {
  /** Nothing runs in the background: no mailbox is read and no tokens are drawn ahead. */
  readonly oneShot?: boolean;
  /** Starts even while all its gateways are down, and without waiting for a silent one, as a server should. */
  readonly outlastsOutage?: boolean;
  /** Reads no mailbox: their events are for a sidecar or program that shares the data folder. */
  readonly leavesMailboxes?: boolean;
  /** For running many clients on one thread. */
  readonly openLink?: (options: LinkOptions) => Promise<Link>;
}

/**
 * A session in ProtoJSON, on which the library, the sidecar and the commands are built. It makes every part and hands
 * each what it needs. Its lanes start with it, or at a reload: one opened on first use would show when that was. Behind a hub
 * a gateway needs no lane of its own, and can be added at any time.
 */
export class JsonSession implements Lifecycle {
  readonly inbox = new Inbox();
  readonly close: Lifecycle['close'];
  readonly destroy: Lifecycle['destroy'];
  readonly closed: Promise<void>;
  #settings: SessionSettings;
  readonly #warn: Warn;
  readonly #ledger: LazyLedger;
  readonly #gateways = new Map<string, SessionGateway>();
  readonly #hubs = new Map<string, { readonly plan: GatewayPlan; readonly client: GatewayClient }>();
  readonly #reaching = new Map<string, Promise<void>>();
  readonly #mode: SessionMode;
  /** For an agent that has no settings of its own. */
  #policy: AgentPolicy;
  readonly #until: number;
  #closing = false;

  static async open(
    agents: readonly AgentSettings[],
    settings: SessionSettings,
    mode: SessionMode = {},
  ): Promise<JsonSession> {
    const plans = planGateways(agents, settings);
    const hubs = planHubs(plans, settings, !mode.oneShot);
    const session = new JsonSession(settings, mode, await policyOf(settings));
    if (settings.profile === 'interactive' && settings.stayForMs !== undefined) {
      session.#warn('--stay-for has no effect under interactive.');
    }
    for (const plan of hubs) session.#addHub(plan);
    for (const plan of plans) {
      session.#gateways.set(plan.key, await session.#gatewayFor(plan, session.#accountOf(plan, plans, settings)));
    }
    await session.#start().catch(async (error) => {
      await session.destroy();
      throw error;
    });
    return session;
  }

  private constructor(settings: SessionSettings, mode: SessionMode, policy: AgentPolicy) {
    this.#mode = mode;
    this.#policy = policy;
    this.#until = Date.now() + (settings.profile === 'interactive' ? Infinity : (settings.stayForMs ?? Infinity));
    this.#settings = settings;
    this.#warn = warnOnce(settings.onWarning);
    this.#ledger = new LazyLedger(settings.data, { dataKeyFile: settings.dataKeyFile, warn: this.#warn });
    const { close, destroy, closed } = lifecycleOf({
      before: () => {
        this.#closing = true;
        this.inbox.close();
        const stops = [...this.#gateways.values()].flatMap(({ mailboxes, client }) => [
          mailboxes.stop(),
          client.stop(),
        ]);
        return Promise.allSettled([...stops, ...this.#hubClients.map((client) => client.stop())]);
      },
      parts: () => this.#links,
      after: () => {
        for (const { endpoints } of this.#gateways.values()) for (const each of endpoints.values()) each.close();
        return this.#ledger.close();
      },
    });
    [this.close, this.destroy, this.closed] = [close, destroy, closed];
  }

  /** A hub is kept open as a gateway is, on a schedule of its own: tries for each gateway behind it would show their number. */
  #addHub(plan: GatewayPlan): void {
    const [settings, onWarning] = [this.#settings, this.#warn];
    const client = new GatewayClient(plan.key, {
      openLink: () => this.#openLink(plan, true),
      openWallet: (link) => openWallet(link, { data: settings.data, gatewayKey: plan.key, onWarning }),
      restored: async () => {},
      warn: onWarning,
    });
    this.#hubs.set(plan.key, { plan, client });
  }

  #openLink(plan: GatewayPlan, hub?: true): Promise<Link> {
    const options = {
      ...linkOptions(plan, this.#settings, this.#until),
      witnessing: witnessingFor(plan, this.#settings),
      hub,
      onWarning: this.#warn,
    };
    return (this.#mode.openLink ?? openLink)(options);
  }

  #gatewayFor(plan: GatewayPlan, account: () => Account, settings = this.#settings): Promise<SessionGateway> {
    const via = plan.own.via ?? settings.via;
    return sessionGateway(plan, account, settings, {
      ledger: this.#ledger,
      inbox: this.inbox,
      warn: this.#warn,
      oneShot: this.#mode.oneShot,
      commonPolicy: () => this.#policy,
      openLink: async () =>
        via ? this.#hubAt(via).client.link.through(plan.key, witnessingFor(plan, settings)) : this.#openLink(plan),
      resume: (mailboxes) => this.#resume(mailboxes),
    });
  }

  #hubAt(via: string | string[]): { plan: GatewayPlan; client: GatewayClient } {
    const hub = this.#hubs.get(parseVia(via).key);
    if (hub) return hub;
    throw new TacetError(
      'GATEWAY_NOT_IN_SESSION',
      'This session has no lane to that hub. Give it as via when you open the session.',
    );
  }

  /**
   * Adds an agent's gateway, if it is new and behind one of the session's hubs. Nothing changes outside the encryption.
   * It is never shown the session's account, which another operator gave: only one that comes with the agent.
   */
  async reach(agent: AgentSettings): Promise<void> {
    const via = agent.via ?? this.#settings.via;
    const { gatewayKey: key } = parseAddress(firstAddress(agent));
    if (!via) return;
    const add = async (): Promise<void> => {
      const [plan] = planGateways([agent], this.#settings) as [GatewayPlan];
      checkSameLane(this.#hubAt(via).plan, plan.own, this.#settings);
      const gateway = await this.#gatewayFor(plan, () => plan.own.account);
      const { client, mailboxes } = gateway;
      try {
        await client.openLink();
        await client.openWallet();
        if (this.#closing) throw linkClosed();
      } catch (error) {
        await Promise.allSettled([client.stop(), client.open?.close()]);
        throw error;
      }
      this.#gateways.set(key, gateway);
      if (this.#mode.oneShot) return;
      void client.keepOpen(this.#until);
      await this.#resume(mailboxes);
    };
    if (!this.#gateways.has(key)) {
      const reaching = this.#reaching.get(key) ?? add().finally(() => this.#reaching.delete(key));
      this.#reaching.set(key, reaching);
      await reaching;
    }
    // A later agent of a known gateway must not lose its own settings, such as the keys that its card must bear.
    if (Object.keys(agentShape).some((name) => name in agent)) await this.#gateways.get(key)?.learn(agent);
  }

  /**
   * Takes new settings, which may differ only in `SESSION_RELOADS`. No running lane is touched. One that has no agent
   * left runs on, since its end would show that, and would cut its open calls. One at a time.
   */
  async reload(agents: readonly AgentSettings[], settings: SessionSettings): Promise<void> {
    await Promise.allSettled(this.#reaching.values());
    const plans = planGateways(agents, settings);
    if (plans.some((plan) => plan.agents.has(''))) throw namesNoAgent();
    const hubs = planHubs(plans, settings, true);
    const changed = (running: { plan: GatewayPlan } | undefined, plan: GatewayPlan, isHub?: true): string[] =>
      running ? linkRestartKeys(running.plan, plan, settings, isHub) : [];
    refuseRestart([
      ...hubs.flatMap((plan) => changed(this.#hubs.get(plan.key), plan, true)),
      ...plans.flatMap((plan) => changed(this.#gateways.get(plan.key), plan)),
    ]);

    const sameCommon = isDeepStrictEqual(commonAccount(settings), commonAccount(this.#settings));
    // A common secret that stays was given by an operator who is already here, and no other is shown it.
    const accountOf = (plan: GatewayPlan): (() => Account) =>
      sameCommon ? () => plan.own.account : this.#accountOf(plan, plans, settings);
    const policy = await policyOf(settings);
    const steps: (() => Promise<void>)[] = [];
    for (const [key, gateway] of this.#gateways) {
      const next = plans.find((plan) => plan.key === key);
      const keeps = next && sameCommon && !next.own.account && !gateway.plan.own.account;
      // One that has been removed draws no more: its account's file may hold another operator's secret by now.
      const account = next ? accountOf(next) : (): undefined => undefined;
      steps.push(await gateway.prepare(next, settings, keeps ? undefined : account));
    }
    const added: SessionGateway[] = [];
    for (const plan of plans.filter(({ key }) => !this.#gateways.has(key))) {
      added.push(await this.#gatewayFor(plan, accountOf(plan), settings));
    }

    const newHubs = hubs.filter(({ key }) => !this.#hubs.has(key));
    if (newHubs.length > 0 || added.some(({ plan }) => !(plan.own.via ?? settings.via))) {
      this.#warn('A new lane starts now, which its relay can see. Behind a hub, a new gateway needs none.');
    }
    for (const plan of newHubs) this.#addHub(plan);
    await this.#startLate(this.#hubs, newHubs);
    for (const gateway of added) this.#gateways.set(gateway.plan.key, gateway);
    await this.#startLate(
      this.#gateways,
      added.map(({ plan }) => plan),
    );
    for (const { client, mailboxes } of added) if (!client.fault) await this.#resume(mailboxes);
    [this.#settings, this.#policy] = [settings, policy];
    await Promise.all(steps.map((step) => step()));
  }

  /** Opens what a reload has added. One that is down is tried again. A fault of this machine's drops it, and rejects. */
  async #startLate(
    among: Map<string, { readonly client: GatewayClient }>,
    plans: readonly GatewayPlan[],
  ): Promise<void> {
    const faults = plans.map(async ({ key }): Promise<unknown> => {
      const { client } = among.get(key) as { client: GatewayClient };
      if (!this.#closing)
        await client
          .openLink()
          .then(() => client.openWallet())
          .catch(() => {});
      const fault = this.#closing ? linkClosed() : client.fault;
      if (!fault || hasCode(fault, ...REMOTE_FAULTS)) return void client.keepOpen(this.#until).then(this.close);
      among.delete(key);
      void Promise.allSettled([client.stop(), client.open?.close()]);
      return fault;
    });
    const fault = (await Promise.all(faults)).find(Boolean);
    if (fault) throw fault;
  }

  #accountOf(plan: GatewayPlan, plans: readonly GatewayPlan[], settings: SessionSettings): () => Account {
    const common = commonAccount(settings);
    return () => {
      const reached = [...this.#gateways].filter(([, { client }]) => client.open);
      const needs = reached.map(([key, { client }]) => [key, client.open?.directory.tokens === 'required'] as const);
      return accountFor(plan, plans, common, new Map(needs));
    };
  }

  /** Rejects for a fault of this machine's, or one that leaves nothing to call or wait for. One that is down does not stop the rest. */
  async #start(): Promise<void> {
    const { oneShot, outlastsOutage } = this.#mode;
    const gateways = new Map<GatewayClient, GatewayClient | undefined>();
    for (const { client, plan } of this.#gateways.values()) {
      const via = plan.own.via ?? this.#settings.via;
      gateways.set(client, via ? this.#hubAt(via).client : undefined);
    }
    await openAll(this.#hubClients, gateways, outlastsOutage ?? false);
    const clients = [...this.#hubClients, ...gateways.keys()];
    const goesOn =
      this.#links.length > 0 || (outlastsOutage && clients.some(({ fault }) => hasCode(fault, ...OUTAGES)));
    for (const { fault } of clients) {
      if (fault && (oneShot || !goesOn || !hasCode(fault, ...REMOTE_FAULTS))) throw fault;
    }
    const end = (): void => void this.close();
    if (oneShot) return void Promise.race(this.#links.map((link) => link.closed)).then(end);
    for (const gateway of this.#reachable) await this.#resume(gateway.mailboxes);
    for (const client of clients) void client.keepOpen(this.#until).then(end);
  }

  async #resume(mailboxes: CallerMailboxes): Promise<void> {
    if (!this.#mode.leavesMailboxes) await mailboxes.resume();
  }

  directory(gatewayKey: string): Directory | undefined {
    return this.#gateways.get(gatewayKey)?.client.open?.directory;
  }

  agent(address: string): PrivateAgent {
    const { gateway, agent, endpoint } = this.#find(address);
    if ((gateway.pinOf(agent) ?? endpoint) !== endpoint) {
      throw new TacetError(
        'BAD_ADDRESS',
        'The address lacks the endpoint key that this session has for that agent, or has another.',
      );
    }
    if (agent) return gateway.agent(agent, endpoint);
    throw namesNoAgent();
  }

  async agents(address: string, skill?: string): Promise<ListedAgent<JsonObject>[]> {
    await this.reach({ address });
    const { gateway, ...asked } = this.#find(address);
    const path = skill ? `/agents?${new URLSearchParams({ skill })}` : '/agents';
    const reply = await gateway.client.paid('', 'ListAgents', undefined, async () => ({ method: 'GET', path }));
    const listed: ListedAgent<JsonObject>[] = [];
    for (const entry of objectsIn((await documentOf(reply)).agents)) {
      const name = textOf(entry.name);
      const offered = isPublicKey(textOf(entry.endpoint)) ? textOf(entry.endpoint) : undefined;
      const pin = gateway.pinOf(name) ?? (name === asked.agent ? asked.endpoint : undefined);
      const endpoint = pin ?? offered;
      if (endpoint !== pin) {
        this.#warn("A listed address has the gateway's word for its endpoint's key. Check it with the agent's owner.");
      }
      const card = await gateway
        .agent(name)
        .checked(objectsIn([entry.card ?? null])[0] ?? {})
        .catch(() => {
          this.#warn('An agent is left out of the list, since no key in --card-keys signed its card.');
        });
      const own = formatAddress({ ...asked, agent: name, endpoint });
      // The card is the gateway's word, and could lead a caller from a pinned agent to a plain one.
      if (card) listed.push({ name, address: own, card: pin ? leadingTo(card, own, this.#settings.binding) : card });
    }
    return listed;
  }

  /** Starts reading the mailboxes that were waiting for someone to listen to the inbox. */
  async listen(): Promise<void> {
    this.inbox.wanted = true;
    for (const gateway of this.#reachable) await gateway.mailboxes.resume();
  }

  status(): Promise<GatewayStatus[]> {
    return Promise.all(
      [...this.#gateways.values()].map(async ({ client }) => {
        const gatewayKey = client.key;
        if (!client.fault) {
          const { link, wallet } = client;
          const { faultsBehind, fault = faultsBehind?.[gatewayKey], ...status } = await link.status();
          return { gatewayKey, ...status, tokens: await wallet.balance(), ...(fault && { fault }) };
        }
        const profile = this.#settings.profile === 'cover' ? 'cover' : 'interactive';
        const idle = {
          profile,
          relay: '',
          startedAt: Date.now(),
          asleep: true,
          cellsSent: 0,
          cellsLost: 0,
          openCalls: 0,
        } as const;
        return { gatewayKey, ...idle, transfers: [], tokens: [], fault: messageOf(client.fault) };
      }),
    );
  }

  get #links(): Link[] {
    return [...this.#gateways.values(), ...this.#hubs.values()].flatMap(({ client }) => client.open ?? []);
  }

  get #hubClients(): GatewayClient[] {
    return [...this.#hubs.values()].map(({ client }) => client);
  }

  get #reachable(): SessionGateway[] {
    return [...this.#gateways.values()].filter(({ client }) => !client.fault);
  }

  #find(address: string): Address & { gateway: SessionGateway } {
    const parsed = parseAddress(address);
    const gateway = this.#gateways.get(parsed.gatewayKey);
    if (gateway) checkWitnesses(gateway.plan, parsed, this.#settings);
    if (gateway) return { ...parsed, gateway };
    throw new TacetError(
      'GATEWAY_NOT_IN_SESSION',
      "This session has no link to that address's gateway. List the address when you open the session, or give it a hub as via.",
    );
  }
}

const namesNoAgent = (): TacetError =>
  new TacetError('BAD_ADDRESS', 'The address names no agent. Add &agent=NAME; `tacet agents` lists the names.');

const commonAccount = ({ account }: SessionSettings): Account =>
  account ?? (process.env.TACET_ACCOUNT?.trim() || undefined);

function linkOptions({ key, relays, own }: GatewayPlan, settings: SessionSettings, until: number): LinkOptions {
  const { data, epochMs, insecureHttp, bulk } = settings;
  // A link that opens late stays for what is left.
  const stayForMs = Number.isFinite(until) ? Math.max(1, until - Date.now()) : undefined;
  const { profile = settings.profile, directory, ca, rate, runs } = { ...settings, ...own };
  const shaping = { profile, rate, stayForMs, epochMs, runs, bulk };
  return { relays, gatewayKey: key, ...shaping, directory, data, ca, insecureHttp };
}
