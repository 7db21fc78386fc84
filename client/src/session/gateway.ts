import type { Operation } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { type AgentPolicy, PrivateAgent } from '../calls/agent.ts';
import type { LazyLedger } from '../ledger/lazy.ts';
import type { CallReply, CallRequest, Link } from '../link/link.ts';
import type { Inbox } from '../push/inbox.ts';
import { Mailboxes } from '../push/mailboxes.ts';
import type { Wallet } from '../tokens/index.ts';
import type { Connector } from './connector.ts';
import type { SessionSettings } from './options.ts';
import type { Warn } from './warnings.ts';

/** What all the gateways of one session share. */
export interface Shared {
  readonly settings: SessionSettings;
  readonly ledger: LazyLedger;
  readonly inbox: Inbox;
  readonly warn: Warn;
}

type Message = Omit<CallRequest, 'agent' | 'operation' | 'credential' | 'signal'>;

/** One gateway as a caller uses it: one link and one wallet for all of its agents. */
export class Gateway implements Shared {
  readonly key: string;
  readonly connector: Connector;
  readonly mailboxes: Mailboxes;
  readonly settings: SessionSettings;
  readonly ledger: LazyLedger;
  readonly inbox: Inbox;
  readonly warn: Warn;
  readonly #policyOf: (agent: string) => AgentPolicy;

  constructor(key: string, connector: Connector, shared: Shared, policyOf: (agent: string) => AgentPolicy) {
    this.key = key;
    this.connector = connector;
    this.settings = shared.settings;
    this.ledger = shared.ledger;
    this.inbox = shared.inbox;
    this.warn = shared.warn;
    this.#policyOf = policyOf;
    this.mailboxes = new Mailboxes(this);
  }

  /** Throws the cause while the gateway cannot be called. So does `wallet`. */
  get link(): Link {
    return this.connector.link;
  }

  get wallet(): Wallet {
    return this.connector.wallet;
  }

  agent(name: string): PrivateAgent {
    return new PrivateAgent(this, name, this.#policyOf(name));
  }

  /** Makes a call that costs a token. `compose` runs once the token is in hand, since a cA2A challenge is short-lived. */
  async paid(
    agent: string,
    operation: Operation,
    signal: AbortSignal | undefined,
    compose: () => Promise<Message>,
  ): Promise<CallReply> {
    const attempt = async (): Promise<CallReply> => {
      signal?.throwIfAborted();
      const credential = await this.wallet.take(agent, operation, signal);
      return this.link.call({ ...(await compose()), agent, operation, credential, signal }).catch(async (error) => {
        if (credential && error?.code === 'TOKEN_SPENT') await this.wallet.reportSpent(credential);
        throw error;
      });
    };
    try {
      return await attempt();
    } catch (error) {
      // These refusals come before the agent is called, so a second try cannot run the call twice.
      if (error instanceof TacetError && ['TOKEN_EXPIRED', 'TOKEN_SPENT'].includes(error.code)) return attempt();
      throw error;
    }
  }

  /** Stops all that makes calls by itself. The link is its owner's to close. */
  async quiesce(): Promise<void> {
    await Promise.all([this.mailboxes.stop(), this.connector.stop()]);
  }
}
