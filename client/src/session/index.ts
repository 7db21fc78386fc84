import { type JsonObject, objectsIn, textOf } from '@tacet/shared/a2a';
import { type Directory, formatAddress, parseAddress } from '@tacet/shared/directory';
import { type ErrorCode, hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { type AgentPolicy, PrivateAgent } from '../calls/agent.ts';
import { GatewayClient, type GatewayClientOptions } from '../calls/gateway.ts';
import { documentOf } from '../calls/reply.ts';
import { openDelegation } from '../delegation/index.ts';
import { LazyLedger } from '../ledger/lazy.ts';
import { type Lifecycle, lifecycleOf } from '../lifecycle.ts';
import { type Link, type LinkOptions, type LinkStatus, openLink } from '../link/index.ts';
import { Inbox } from '../push/inbox.ts';
import { CallerMailboxes } from '../push/mailboxes.ts';
import { type AgentSettings, type SessionSettings, type Warn, warnOnce } from '../settings.ts';
import { type Balance, openWallet, type Wallet } from '../tokens/index.ts';
import { accountFor, checkProfile, type GatewayPlan, planGateways } from './plan.ts';

export type { PrivateAgent } from '../calls/agent.ts';
export { addressesIn, checkSignature, privateInterfaces } from '../calls/card.ts';
export { describeProgress, FASTER, type TransferProgress } from '../link/progress.ts';
export { readUndelivered } from '../push/deliver.ts';
export { addresses, agentSchema, sessionSchema, sessionShape } from '../settings.ts';

export type GatewayStatus = LinkStatus & {
  readonly gatewayKey: string;
  readonly tokens: Balance;
  /** Why the gateway cannot be called for now. It is being tried again. */
  readonly fault?: string;
};

/** What goes away by itself, once a relay or gateway is back. */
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
  'PROFILE_REFUSED',
];

export interface ListedAgent<Card> {
  readonly name: string;
  readonly address: string;
  readonly card: Card;
}

export interface SessionMode {
  /** Nothing runs in the background: no mailbox is read and no tokens are drawn ahead. */
  readonly oneShot?: boolean;
  /** Starts even while all its gateways are down, as a server should. */
  readonly outlastsOutage?: boolean;
  /** For running many clients on one thread. */
  readonly openLink?: (options: LinkOptions) => Promise<Link>;
}

/** What a session holds for one gateway. */
interface SessionGateway {
  readonly client: GatewayClient;
  readonly mailboxes: CallerMailboxes;
  agent(name: string): PrivateAgent;
}

/**
 * A session in ProtoJSON, on which the library, the sidecar and the commands are built. It makes every part and hands
 * each what it needs. Its gateways are fixed at its start: a link opened on first use would show when that was.
 */
export class JsonSession implements Lifecycle {
  readonly inbox = new Inbox();
  readonly close: Lifecycle['close'];
  readonly destroy: Lifecycle['destroy'];
  readonly closed: Promise<void>;
  readonly #settings: SessionSettings;
  readonly #warn: Warn;
  readonly #ledger: LazyLedger;
  readonly #gateways = new Map<string, SessionGateway>();

  static async open(
    agents: readonly AgentSettings[],
    settings: SessionSettings,
    mode: SessionMode = {},
  ): Promise<JsonSession> {
    const session = new JsonSession(settings);
    const onWarning = session.#warn;
    const plans = planGateways(agents, settings);
    if (settings.profile === 'interactive' && settings.stayForMs !== undefined) {
      onWarning('--stay-for has no effect under interactive.');
    }
    const common = await policyOf(settings);
    const policies = new Map<string, AgentPolicy>();
    for (const { key, agents: listed } of plans) {
      for (const [name, own] of listed) policies.set(`${key} ${name}`, await policyOf({ ...settings, ...own }));
    }
    const secret = settings.account ?? (process.env.TACET_ACCOUNT?.trim() || undefined);
    const needsTokens = new Map<string, boolean>();
    const until = Date.now() + (settings.profile === 'interactive' ? Infinity : (settings.stayForMs ?? Infinity));
    for (const plan of plans) {
      const { key } = plan;
      const policyFor = (name: string): AgentPolicy => {
        checkProfile(name, plan.agents.get(name), plan.own, settings);
        return policies.get(`${key} ${name}`) ?? common;
      };
      session.#add(key, policyFor, {
        async openLink(): Promise<Link> {
          const link = await (mode.openLink ?? openLink)({ ...linkOptions(plan, settings, until), onWarning });
          needsTokens.set(key, link.directory.tokens === 'required');
          return link;
        },
        openWallet(link): Promise<Wallet> {
          const account = accountFor(plan, plans, secret, needsTokens);
          return openWallet(link, {
            ...settings,
            ...plan.own,
            gatewayKey: key,
            account,
            onWarning,
            oneShot: mode.oneShot,
          });
        },
      });
    }
    await session.#start(mode, until).catch(async (error) => {
      await session.destroy();
      throw error;
    });
    return session;
  }

  private constructor(settings: SessionSettings) {
    this.#settings = settings;
    this.#warn = warnOnce(settings.onWarning);
    this.#ledger = new LazyLedger(settings.data, { dataKeyFile: settings.dataKeyFile, warn: this.#warn });
    const { close, destroy, closed } = lifecycleOf({
      before: () => {
        this.inbox.close();
        const stops = [...this.#gateways.values()].flatMap(({ mailboxes, client }) => [
          mailboxes.stop(),
          client.stop(),
        ]);
        return Promise.allSettled(stops);
      },
      parts: () => this.#links,
      after: () => this.#ledger.close(),
    });
    [this.close, this.destroy, this.closed] = [close, destroy, closed];
  }

  #add(
    key: string,
    policyFor: (agent: string) => AgentPolicy,
    openers: Pick<GatewayClientOptions, 'openLink' | 'openWallet'>,
  ): void {
    const [ledger, warn, { tunnel, remoteWebhooks }] = [this.#ledger, this.#warn, this.#settings];
    const client = new GatewayClient(key, { ...openers, warn, restored: () => mailboxes.resume() });
    const agent = (name: string): PrivateAgent =>
      new PrivateAgent(name, policyFor(name), client, ledger, mailboxes, warn);
    const mailboxes: CallerMailboxes = new CallerMailboxes(client, {
      tunnel,
      remoteWebhooks,
      ledger,
      inbox: this.inbox,
      warn,
      agent,
    });
    this.#gateways.set(key, { client, mailboxes, agent });
  }

  /** Rejects for a fault of this machine's, or one that leaves nothing to call or wait for. One that is down does not stop the rest. */
  async #start({ oneShot, outlastsOutage }: SessionMode, until: number): Promise<void> {
    const clients = [...this.#gateways.values()].map(({ client }) => client);
    await Promise.allSettled(clients.map((client) => client.openLink()));
    await Promise.allSettled(clients.map((client) => client.openWallet()));
    const goesOn =
      this.#links.length > 0 || (outlastsOutage && clients.some(({ fault }) => hasCode(fault, ...OUTAGES)));
    for (const { fault } of clients) {
      if (fault && (oneShot || !goesOn || !hasCode(fault, ...REMOTE_FAULTS))) throw fault;
    }
    const end = (): void => void this.close();
    if (oneShot) return void Promise.race(this.#links.map((link) => link.closed)).then(end);
    for (const gateway of this.#reachable) await gateway.mailboxes.resume();
    for (const client of clients) void client.keepOpen(until).then(end);
  }

  directory(gatewayKey: string): Directory | undefined {
    return this.#gateways.get(gatewayKey)?.client.open?.directory;
  }

  agent(address: string): PrivateAgent {
    const { gateway, agent } = this.#find(address);
    if (agent) return gateway.agent(agent);
    throw new TacetError('BAD_ADDRESS', 'The address names no agent. Add &agent=NAME; `tacet agents` lists the names.');
  }

  async agents(address: string, skill?: string): Promise<ListedAgent<JsonObject>[]> {
    const { gateway, relay } = this.#find(address);
    const path = skill ? `/agents?${new URLSearchParams({ skill })}` : '/agents';
    const reply = await gateway.client.paid('', 'ListAgents', undefined, async () => ({ method: 'GET', path }));
    const listed: ListedAgent<JsonObject>[] = [];
    for (const entry of objectsIn((await documentOf(reply)).agents)) {
      const name = textOf(entry.name);
      const card = await gateway
        .agent(name)
        .checked(objectsIn([entry.card ?? null])[0] ?? {})
        .catch(() => {
          this.#warn('An agent is left out of the list, since no key in --card-keys signed its card.');
        });
      if (card)
        listed.push({ name, card, address: formatAddress({ relay, gatewayKey: gateway.client.key, agent: name }) });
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
          return { gatewayKey, ...(await link.status()), tokens: await wallet.balance() };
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
    return [...this.#gateways.values()].flatMap(({ client }) => client.open ?? []);
  }

  get #reachable(): SessionGateway[] {
    return [...this.#gateways.values()].filter(({ client }) => !client.fault);
  }

  #find(address: string): { gateway: SessionGateway; relay: string; agent: string } {
    const { gatewayKey, relay, agent } = parseAddress(address);
    const gateway = this.#gateways.get(gatewayKey);
    if (gateway) return { gateway, relay, agent };
    throw new TacetError(
      'GATEWAY_NOT_IN_SESSION',
      "This session has no link to that address's gateway. List the address when you open the session.",
    );
  }
}

async function policyOf(settings: SessionSettings): Promise<AgentPolicy> {
  const { cardKeys, forwardHeaders, binding, keepMessageIds, urlParts, bulk, onProgress } = settings;
  const delegation = settings.delegation && (await openDelegation(settings.delegation));
  return { cardKeys, forwardHeaders, binding, keepMessageIds, urlParts, bulk, onProgress, delegation };
}

function linkOptions({ key, relays, own }: GatewayPlan, settings: SessionSettings, until: number): LinkOptions {
  const { data, epochMs, insecureHttp, bulk } = settings;
  // A link that opens late stays for what is left.
  const stayForMs = Number.isFinite(until) ? Math.max(1, until - Date.now()) : undefined;
  const { profile = settings.profile, directory, ca, rate, runs } = { ...settings, ...own };
  const shaping = { profile, rate, stayForMs, epochMs, runs, bulk };
  return { relays, gatewayKey: key, ...shaping, directory, data, ca, insecureHttp };
}
