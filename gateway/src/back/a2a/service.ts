import type { Logger } from '@tacet/runtime/log';
import { A2A_METHODS, type A2AMethod } from '@tacet/shared/call';
import type { Admission, Handler } from '../../service.ts';
import type { Store } from '../../store/store.ts';
import { Agent } from '../agents/agent.ts';
import type { AgentConfig } from '../agents/config.ts';
import { exportSaver } from '../cards/export.ts';
import { CardPublisher } from '../cards/publisher.ts';
import type { Card } from '../cards/read.ts';
import { cardWarnings } from '../cards/rewrite.ts';
import { openCardSource } from '../cards/source.ts';
import { Ledger } from '../claims/index.ts';
import {
  type MailboxConfig,
  Mailboxes,
  type MailboxLimits,
  MailboxReaders,
  mailboxSchema,
  receiveEvents,
  startListener,
} from '../mailboxes/index.ts';
import { serveAgentList, serveCard } from './discovery.ts';
import type { Guard } from './guard.ts';
import type { Hosted } from './hosted.ts';
import { serveMethod } from './stages.ts';

export interface AgentServiceOptions {
  readonly agents: Readonly<Record<string, AgentConfig>>;
  readonly store: Store;
  readonly logger: Logger;
  /** An agent's tacet address and the `protocolBinding` that goes with it, for cards. */
  readonly address: (name: string) => string;
  readonly binding: string;
  readonly gatewayKey: string;
  readonly mailbox?: MailboxConfig;
  readonly mailboxLimits?: MailboxLimits;
  readonly guards?: ReadonlyMap<string, Guard>;
  readonly insecureHttp?: boolean;
}

export interface AgentService {
  readonly handlers: Record<A2AMethod | 'GetAgentCard' | 'ListAgents' | 'ReadMailbox' | 'AckMailbox', Handler>;
  /** For ReadMailbox and AckMailbox, which show a read secret in place of a token. */
  readonly admitMailbox: Admission;
  /** Where agents post push notifications. */
  readonly mailboxUrl: string;
  close(): Promise<void>;
}

/** Rejects for a fault in the settings, but not for an agent that is down. */
export async function createAgentService(options: AgentServiceOptions): Promise<AgentService> {
  const { store, logger, insecureHttp } = options;
  const agents = await hostAgents(options);
  const ledger = new Ledger(store);
  const mailboxes = new Mailboxes(store, ledger, options.mailboxLimits);
  const readers = new MailboxReaders(mailboxes);
  const config = options.mailbox ?? mailboxSchema.parse({});
  const listener = await startListener(receiveEvents(mailboxes, logger), { config, store, insecureHttp });
  await mailboxes.outages.record().catch(async (error: unknown) => {
    await listener.close();
    throw error;
  });

  for (const { agent } of agents.values()) agent.discover();

  const context = { agents, ledger, gatewayKey: options.gatewayKey, mailboxes, listener, logger };
  const method: Handler = (call) => serveMethod(context, call);
  return {
    handlers: {
      ...(Object.fromEntries(A2A_METHODS.map((name) => [name, method])) as Record<A2AMethod, Handler>),
      GetAgentCard: (call) => serveCard(context, call),
      ListAgents: (call) => serveAgentList(context, call),
      ReadMailbox: readers.read,
      AckMailbox: readers.acknowledge,
    },
    admitMailbox: readers.admit,
    mailboxUrl: listener.url,
    async close(): Promise<void> {
      readers.close();
      mailboxes.outages.close();
      await Promise.all([listener.close(), ...[...agents.values()].map(({ agent }) => agent.close())]);
    },
  };
}

async function hostAgents(options: AgentServiceOptions): Promise<Map<string, Hosted>> {
  const { store, logger, insecureHttp, address, binding } = options;
  const agents = new Map<string, Hosted>();
  // Two names for one agent share their claims, or a context bound under one could be taken under the other.
  const realms = new Map<string, string>();
  for (const [name, config] of Object.entries(options.agents)) {
    const guard = options.guards?.get(name);
    const publication = { address: () => address(name), binding, declare: guard?.declare.bind(guard) };
    const save = exportSaver(store, publication);
    const warn = (card: Card): void => {
      for (const warning of cardWarnings(card, agent)) agent.warn(warning);
    };
    const onCard = (_: Agent, card: Card): Promise<void> => {
      if (!agent.cardFile) warn(card);
      return save(agent, card);
    };
    const agent: Agent = new Agent(name, config, { logger, insecureHttp, onCard });
    if (agent.cardFile) warn(agent.cardFile);
    const cards = new CardPublisher(agent, await openCardSource(agent), publication);
    const realm = realms.get(agent.location) ?? name;
    realms.set(agent.location, realm);
    agents.set(name, { agent, cards, guard, realm });
  }
  return agents;
}
