import { type JsonObject, objectsIn, textOf } from '@tacet/shared/a2a';
import { type Directory, formatAddress, parseAddress } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { AgentPolicy, PrivateAgent } from '../calls/agent.ts';
import { documentOf } from '../calls/reply.ts';
import { openDelegation } from '../delegation/index.ts';
import { LazyLedger } from '../ledger/lazy.ts';
import { openLink as openPacedLink } from '../link/index.ts';
import type { Link, LinkOptions, LinkStatus } from '../link/link.ts';
import { Inbox } from '../push/inbox.ts';
import { type Balance, openWallet, type Wallet } from '../tokens/index.ts';
import { Connector } from './connector.ts';
import { Gateway, type Shared } from './gateway.ts';
import type { AgentSettings, SessionSettings } from './options.ts';
import { accountFor, type GatewayPlan, planGateways } from './plan.ts';
import { warnOnce } from './warnings.ts';

export type GatewayStatus = LinkStatus & {
  readonly gatewayKey: string;
  readonly tokens: Balance;
  /** Why the gateway cannot be called for now. It is being tried again. */
  readonly fault?: string;
};

/** What goes away by itself, once a relay or gateway is back. */
const OUTAGES = ['RELAY_UNREACHABLE', 'GATEWAY_UNREACHABLE', 'OVERLOADED', 'STALE_KEY'];
/** What a relay or gateway can cause by itself, and so must not keep a session from its other gateways. */
const REMOTE_FAULTS = [
  ...OUTAGES,
  'RELAY_REFUSED',
  'BAD_RELAY',
  'RUNS_REFUSED',
  'BAD_DIRECTORY',
  'STALE_DIRECTORY',
  'WRONG_GATEWAY_KEY',
  'DIRECTORY_CONTRADICTION',
  'TOO_MANY_RETIREMENTS',
  'PROFILE_REFUSED',
];

export interface ListedAgent<Card> {
  readonly name: string;
  readonly address: string;
  readonly card: Card;
}

export interface Manner {
  /** Nothing runs in the background: no mailbox is read and no tokens are drawn ahead. */
  readonly oneShot?: boolean;
  /** Starts even while all its gateways are down, as a server should. */
  readonly outlastsOutage?: boolean;
  /** For running many clients on one thread. */
  readonly openLink?: (options: LinkOptions) => Promise<Link>;
}

/** The gateways of one run, fixed at its start: a link opened on first use would show when that was. */
export class Caller {
  readonly inbox: Inbox;
  /** Resolves once everything has stopped, which it does by itself at the end of `stayForMs`. */
  readonly closed: Promise<void>;
  readonly #gateways: ReadonlyMap<string, Gateway>;
  readonly #shared: Shared;
  #quiet: Promise<unknown> | undefined;
  #ask: () => void = () => {};

  static async open(agents: readonly AgentSettings[], settings: SessionSettings, manner: Manner = {}): Promise<Caller> {
    const { oneShot = false, openLink = openPacedLink } = manner;
    const warn = warnOnce(settings.onWarning);
    const shared: Shared = {
      settings,
      warn,
      ledger: new LazyLedger(settings.data, { dataKeyFile: settings.dataKeyFile, warn }),
      inbox: new Inbox(),
    };
    const plans = planGateways(agents, settings);
    if (settings.profile === 'interactive' && (settings.rate ?? settings.stayForMs) !== undefined) {
      warn('--rate and --stay-for have no effect under interactive.');
    }
    const common = await policyOf(settings);
    const policies = new Map<string, AgentPolicy>();
    for (const plan of plans) {
      for (const [name, own] of plan.agents)
        policies.set(`${plan.key} ${name}`, await policyOf({ ...settings, ...own }));
    }
    const secret = settings.account ?? (process.env.TACET_ACCOUNT?.trim() || undefined);
    const needsTokens = new Map<string, boolean>();
    const until = Date.now() + (settings.profile === 'interactive' ? Infinity : (settings.stayForMs ?? Infinity));
    const gateways = plans.map((plan) => {
      const { key } = plan;
      const connector = new Connector({
        warn,
        async openLink(): Promise<Link> {
          const link = await openLink(linkOptions(plan, shared, until));
          needsTokens.set(key, link.directory.tokens === 'required');
          return link;
        },
        openWallet(link): Promise<Wallet> {
          const account = accountFor(plan, plans, secret, needsTokens);
          return openWallet(link, { ...settings, ...plan.own, gatewayKey: key, account, onWarning: warn, oneShot });
        },
        restored: () => gateway.mailboxes.resume(),
      });
      const gateway: Gateway = new Gateway(key, connector, shared, (name) => policies.get(`${key} ${name}`) ?? common);
      return gateway;
    });
    const caller = new Caller(gateways, shared);
    await caller.#start(manner, until).catch(async (error) => {
      await caller.destroy();
      throw error;
    });
    return caller;
  }

  private constructor(gateways: readonly Gateway[], shared: Shared) {
    this.#gateways = new Map(gateways.map((gateway) => [gateway.key, gateway]));
    this.#shared = shared;
    this.inbox = shared.inbox;
    this.closed = new Promise<void>((resolve) => {
      this.#ask = resolve;
    }).then(() => this.#windDown());
  }

  /** Rejects for a fault of this machine's, or one that leaves nothing to call or wait for. One that is down does not stop the rest. */
  async #start({ oneShot, outlastsOutage }: Manner, until: number): Promise<void> {
    const connectors = [...this.#gateways.values()].map(({ connector }) => connector);
    await Promise.allSettled(connectors.map((connector) => connector.openLink()));
    await Promise.allSettled(connectors.map((connector) => connector.openWallet()));
    const among = (codes: string[], fault: unknown): boolean =>
      fault instanceof TacetError && codes.includes(fault.code);
    const goesOn = this.#links.length > 0 || (outlastsOutage && connectors.some(({ fault }) => among(OUTAGES, fault)));
    for (const { fault } of connectors) {
      if (fault && (oneShot || !goesOn || !among(REMOTE_FAULTS, fault))) throw fault;
    }
    if (oneShot) return void Promise.race(this.#links.map((link) => link.closed)).then(this.#ask);
    for (const gateway of this.#reachable) await gateway.mailboxes.resume();
    for (const connector of connectors) void connector.keepOpen(until).then(this.#ask);
  }

  get underCover(): boolean {
    return this.#links.some((link) => link.profile === 'cover');
  }

  directory(gatewayKey: string): Directory | undefined {
    return this.#gateways.get(gatewayKey)?.connector.open?.directory;
  }

  agent(address: string): PrivateAgent {
    const { gateway, agent } = this.#find(address);
    if (agent) return gateway.agent(agent);
    throw new TacetError('BAD_ADDRESS', 'The address names no agent. Add &agent=NAME; `tacet agents` lists the names.');
  }

  async agents(address: string, skill?: string): Promise<ListedAgent<JsonObject>[]> {
    const { gateway, relay } = this.#find(address);
    const path = skill ? `/agents?${new URLSearchParams({ skill })}` : '/agents';
    const reply = await gateway.paid('', 'ListAgents', undefined, async () => ({ method: 'GET', path }));
    const listed: ListedAgent<JsonObject>[] = [];
    for (const entry of objectsIn((await documentOf(reply)).agents)) {
      const name = textOf(entry.name);
      const card = await gateway
        .agent(name)
        .checked(objectsIn([entry.card ?? null])[0] ?? {})
        .catch(() => {
          gateway.warn('An agent is left out of the list, since no key in --card-keys signed its card.');
        });
      if (card) listed.push({ name, card, address: formatAddress({ relay, gatewayKey: gateway.key, agent: name }) });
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
      [...this.#gateways.values()].map(async ({ key: gatewayKey, connector }) => {
        if (!connector.fault) {
          const { link, wallet } = connector;
          return { gatewayKey, ...(await link.status()), tokens: await wallet.balance() };
        }
        const profile = this.#shared.settings.profile === 'cover' ? 'cover' : 'interactive';
        const idle = { profile, relay: '', startedAt: Date.now(), cellsSent: 0, cellsLost: 0, openCalls: 0 } as const;
        return { gatewayKey, ...idle, tokens: [], fault: messageOf(connector.fault) };
      }),
    );
  }

  close(): Promise<void> {
    this.#ask();
    return this.closed;
  }

  async destroy(): Promise<void> {
    await this.#quiesce();
    await Promise.all(this.#links.map((link) => link.destroy()));
    await this.close();
  }

  get #links(): Link[] {
    return [...this.#gateways.values()].flatMap(({ connector }) => connector.open ?? []);
  }

  get #reachable(): Gateway[] {
    return [...this.#gateways.values()].filter(({ connector }) => !connector.fault);
  }

  #quiesce(): Promise<unknown> {
    this.inbox.close();
    this.#quiet ??= Promise.allSettled([...this.#gateways.values()].map((gateway) => gateway.quiesce()));
    return this.#quiet;
  }

  async #windDown(): Promise<void> {
    await this.#quiesce();
    await Promise.allSettled(this.#links.map((link) => link.close()));
    await this.#shared.ledger.close();
  }

  #find(address: string): { gateway: Gateway; relay: string; agent: string } {
    const { gatewayKey, relay, agent } = parseAddress(address);
    const gateway = this.#gateways.get(gatewayKey);
    if (gateway) return { gateway, relay, agent };
    throw new TacetError(
      'GATEWAY_NOT_IN_SESSION',
      "This session has no link to that address's gateway. List the address when you open the session.",
    );
  }
}

async function policyOf({
  cardKeys,
  forwardHeaders,
  delegation,
}: Omit<AgentSettings, 'address'>): Promise<AgentPolicy> {
  return { cardKeys, forwardHeaders, delegation: delegation && (await openDelegation(delegation)) };
}

function linkOptions({ key, relays, own }: GatewayPlan, { settings, warn }: Shared, until: number): LinkOptions {
  const { profile, data, epochMs, insecureHttp } = settings;
  // A link that opens late stays for what is left.
  const stayForMs = Number.isFinite(until) ? Math.max(1, until - Date.now()) : undefined;
  const { directory, ca, rate, runs } = { ...settings, ...own };
  const shaping = { profile, rate, stayForMs, epochMs, runs };
  return { relays, gatewayKey: key, ...shaping, directory, data, ca, insecureHttp, onWarning: warn };
}
