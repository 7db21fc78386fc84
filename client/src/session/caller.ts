import { type JsonObject, objectsIn, textOf } from '@tacet/shared/a2a';
import { type Directory, formatAddress, parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { AgentPolicy, PrivateAgent } from '../calls/agent.ts';
import { documentOf } from '../calls/reply.ts';
import { openDelegation } from '../delegation/index.ts';
import { LazyLedger } from '../ledger/lazy.ts';
import { openLink as openPacedLink } from '../link/index.ts';
import type { Link, LinkOptions, LinkStatus } from '../link/link.ts';
import { Inbox } from '../push/inbox.ts';
import { type Balance, openWallet } from '../tokens/index.ts';
import { Gateway, type Shared } from './gateway.ts';
import type { AgentSettings, SessionSettings } from './options.ts';
import { accountsFor, type GatewayPlan, planGateways } from './plan.ts';
import { warnOnce } from './warnings.ts';

export type GatewayStatus = LinkStatus & { readonly gatewayKey: string; readonly tokens: Balance };

export interface ListedAgent<Card> {
  readonly name: string;
  readonly address: string;
  readonly card: Card;
}

export interface Manner {
  /** Nothing runs in the background: no mailbox is read and no tokens are drawn ahead. */
  readonly oneShot?: boolean;
  /** For running many clients on one thread. */
  readonly openLink?: (options: LinkOptions) => Promise<Link>;
}

/** The gateways of one run, fixed at its start: a link opened on first use would show when that was. */
export class Caller {
  readonly inbox: Inbox;
  /** Resolves once everything has stopped, which it does when any link does. */
  readonly closed: Promise<void>;
  readonly #gateways: ReadonlyMap<string, Gateway>;
  readonly #ledger: LazyLedger;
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
    const opened = await Promise.allSettled(
      plans.map(async (plan) => ({ plan, link: await openLink(linkOptions(plan, shared)) })),
    );
    const links = opened.flatMap((each) => (each.status === 'fulfilled' ? [each.value] : []));
    const gateways = new Map<string, Gateway>();
    try {
      for (const each of opened) if (each.status === 'rejected') throw each.reason;
      const accounts = accountsFor(links, settings.account ?? (process.env.TACET_ACCOUNT?.trim() || undefined));
      for (const { plan, link } of links) {
        const { key } = plan;
        const purse = {
          ...settings,
          ...plan.own,
          gatewayKey: key,
          account: accounts.get(key),
          onWarning: warn,
          oneShot,
        };
        const policy = (name: string): AgentPolicy => policies.get(`${key} ${name}`) ?? common;
        gateways.set(key, new Gateway(key, link, await openWallet(link, purse), shared, policy));
      }
      if (!oneShot) for (const gateway of gateways.values()) await gateway.mailboxes.resume();
    } catch (error) {
      await Promise.allSettled([...gateways.values()].map((gateway) => gateway.quiesce()));
      await Promise.allSettled([...links.map(({ link }) => link.destroy()), shared.ledger.close()]);
      throw error;
    }
    return new Caller(gateways, shared);
  }

  private constructor(gateways: ReadonlyMap<string, Gateway>, shared: Shared) {
    this.#gateways = gateways;
    this.#ledger = shared.ledger;
    this.inbox = shared.inbox;
    const asked = new Promise<void>((resolve) => {
      this.#ask = resolve;
    });
    this.closed = Promise.race([asked, ...this.#links.map((link) => link.closed)]).then(() => this.#windDown());
  }

  get underCover(): boolean {
    return this.#links.some((link) => link.profile === 'cover');
  }

  directory(gatewayKey: string): Directory | undefined {
    return this.#gateways.get(gatewayKey)?.link.directory;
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
    for (const gateway of this.#gateways.values()) await gateway.mailboxes.resume();
  }

  status(): Promise<GatewayStatus[]> {
    return Promise.all(
      [...this.#gateways.values()].map(async ({ key, link, wallet }) => ({
        gatewayKey: key,
        ...(await link.status()),
        tokens: await wallet.balance(),
      })),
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
    return [...this.#gateways.values()].map(({ link }) => link);
  }

  #quiesce(): Promise<unknown> {
    this.inbox.close();
    this.#quiet ??= Promise.allSettled([...this.#gateways.values()].map((gateway) => gateway.quiesce()));
    return this.#quiet;
  }

  async #windDown(): Promise<void> {
    await this.#quiesce();
    await Promise.allSettled(this.#links.map((link) => link.close()));
    await this.#ledger.close();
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

function linkOptions({ key, relays, own }: GatewayPlan, { settings, warn }: Shared): LinkOptions {
  const { profile, data, stayForMs, epochMs, insecureHttp } = settings;
  const { directory, ca, rate, runs } = { ...settings, ...own };
  const shaping = { profile, rate, stayForMs, epochMs, runs };
  return { relays, gatewayKey: key, ...shaping, directory, data, ca, insecureHttp, onWarning: warn };
}
