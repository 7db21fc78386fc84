import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '@tacet/runtime/log';
import { encodeJson, type JsonObject, objectsIn, parseJson, pickHeaders } from '@tacet/shared/a2a';
import { A2A_METHODS, type A2AMethod } from '@tacet/shared/call';
import {
  type AgentOperation,
  type Handler,
  queryOf,
  type Reply,
  type ServedCall,
  type Service,
} from '../../service.ts';
import type { Store } from '../../store/store.ts';
import { Agent } from '../agents/agent.ts';
import type { AgentConfig } from '../agents/config.ts';
import { AgentTelemetry } from '../agents/telemetry.ts';
import { exportSaver } from '../cards/export.ts';
import { CardPublisher } from '../cards/publisher.ts';
import type { Card } from '../cards/read.ts';
import { cardWarnings } from '../cards/rewrite.ts';
import { openCardSource } from '../cards/signatures.ts';
import { ClaimLedger } from '../claims/ledger.ts';
import { InUse } from '../in-use.ts';
import { type MailboxConfig, mailboxSchema, receiveEvents, startListener } from '../mailboxes/listener.ts';
import { Mailboxes, type MailboxLimits } from '../mailboxes/mailboxes.ts';
import { MailboxReaders } from '../mailboxes/readers.ts';
import { findHosted, type Guard, type Hosted } from './hosted.ts';
import { jsonReply, Responder } from './replies.ts';
import { type MethodContext, serveMethod } from './stages.ts';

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
  readonly idleTimeout?: number;
}

/** How long a reload waits for the cards of agents that are new. One that is slower is asked again by its first call. */
const RELOAD_WAIT_MS = 2000;

export interface AgentService extends Pick<Service, 'admitMailbox'> {
  readonly handlers: Record<AgentOperation, Handler>;
  /** Where agents post push notifications. */
  readonly mailboxUrl: string;
  /** Serves new calls by these agents, or rejects and changes nothing. Open calls end as they began. */
  reload(changes: Pick<AgentServiceOptions, 'agents' | 'binding' | 'guards'>): Promise<void>;
  close(): Promise<void>;
}

/** Rejects for a fault in the settings, but not for an agent that is down. */
export async function createAgentService(options: AgentServiceOptions): Promise<AgentService> {
  const { store, logger, insecureHttp, idleTimeout } = options;
  const agents = await hostAgents(options);
  const ledger = new ClaimLedger(store);
  const mailboxes = new Mailboxes(store, ledger, options.mailboxLimits);
  const readers = new MailboxReaders(mailboxes);
  const config = options.mailbox ?? mailboxSchema.parse({});
  const listener = await startListener(receiveEvents(mailboxes, logger), { config, store, insecureHttp, idleTimeout });
  await mailboxes.outages.record().catch(async (error: unknown) => {
    await listener.close();
    throw error;
  });

  const telemetry = new AgentTelemetry();
  const contextOf = (hosted: Map<string, Hosted>): MethodContext & { close(): Promise<unknown> } => {
    for (const { agent } of hosted.values()) agent.discover();
    telemetry.watch([...hosted.values()].map(({ agent }) => agent));
    const close = (): Promise<unknown> => Promise.all([...hosted.values()].map(({ agent }) => agent.close()));
    return { agents: hosted, ledger, gatewayKey: options.gatewayKey, mailboxes, listener, logger, telemetry, close };
  };
  const hosting = new InUse(contextOf(agents));
  const method = hosting.handler(serveMethod);
  return {
    handlers: {
      ...(Object.fromEntries(A2A_METHODS.map((name) => [name, method])) as Record<A2AMethod, Handler>),
      GetAgentCard: hosting.handler(serveCard),
      ListAgents: hosting.handler(serveAgentList),
      ReadMailbox: readers.read,
      AckMailbox: readers.acknowledge,
    },
    admitMailbox: readers.admit,
    mailboxUrl: listener.url,
    async reload(changes): Promise<void> {
      const next = await hostAgents({ ...options, ...changes });
      for (const [name, { agent }] of next) {
        const earlier = hosting.current.agents.get(name);
        if (earlier) agent.inherit(earlier.agent);
      }
      // Until an agent's tenant is known, calls that name one are refused for all agents on its host.
      const described = Promise.allSettled([...next.values()].map(({ agent }) => agent.describe()));
      await Promise.race([described, sleep(RELOAD_WAIT_MS, undefined, { ref: false })]);
      hosting.replace(contextOf(next));
    },
    async close(): Promise<void> {
      telemetry.close();
      readers.close();
      mailboxes.outages.close();
      await Promise.all([listener.close(), hosting.close()]);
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

/** How long a list waits for an agent whose card the gateway has never had. */
const LIST_WAIT_MS = 2000;

export async function serveCard({ agents, logger }: MethodContext, call: ServedCall): Promise<Reply> {
  const respond = new Responder(logger);
  try {
    queryOf(call, 'GET', '/.well-known/agent-card.json');
    const { agent, cards } = findHosted(agents, call.opening);
    respond.agent = agent;
    return jsonReply(await cards.current(pickHeaders(call.headers, agent.allowedHeaders), call.signal));
  } catch (error) {
    const reply = respond.error(error);
    // This is no JSON-RPC call, so under 200 the error would be read as a card.
    return reply.status === 200 ? { ...reply, status: 400 } : reply;
  }
}

/** An agent whose card cannot be had is left out. */
async function serveAgentList({ agents }: MethodContext, call: ServedCall): Promise<Reply> {
  const skill = queryOf(call, 'GET', '/agents').get('skill')?.toLowerCase();
  const late = sleep(LIST_WAIT_MS, undefined, { ref: false });
  const found = await Promise.all(
    [...agents].map(async ([name, { cards }]) => {
      const bytes = await Promise.race([cards.recent().catch(() => undefined), late]);
      const card = bytes && (parseJson(bytes) as JsonObject);
      return card && (!skill || hasSkill(card, skill)) ? [{ name, card }] : [];
    }),
  );
  return jsonReply(encodeJson({ agents: found.flat() }));
}

function hasSkill(card: JsonObject, wanted: string): boolean {
  const words = objectsIn(card.skills).flatMap(({ id, name, tags }) => [id, name, tags].flat());
  return words.some((word) => typeof word === 'string' && word.toLowerCase() === wanted);
}
