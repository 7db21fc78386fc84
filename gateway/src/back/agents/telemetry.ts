/** Each agent's health, outcomes and latency. Every label is a configured name or a code of ours: none is a caller's or an agent's text. */
import { setTimeout as sleep } from 'node:timers/promises';
import { metrics, type ObservableCallback } from '@opentelemetry/api';
import { A2A_ERRORS, RpcError, reasonOf } from '@tacet/shared/a2a';
import { ERROR_CODES, TacetError } from '@tacet/shared/errors';
import type { Agent } from './agent.ts';
import { isRefusal } from './faults.ts';

/** An agent that has answered this lately is not asked whether it is there. */
const FRESH_MS = 10_000;
/** How long a scrape waits for agents. A slower answer shows in the next one. */
const SCRAPE_WAIT_MS = 1000;
const SECONDS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];
const A2A_REASONS = new Map<number, string>(Object.entries(A2A_ERRORS).map(([reason, { code }]) => [code, reason]));
/** Counted from zero, since Prometheus sees no increase in the first value of a series. */
const WATCHED = [
  'ok',
  'AGENT_UNREACHABLE',
  'AGENT_DISCONNECTED',
  'AGENT_TIMEOUT',
  'AGENT_BAD_RESPONSE',
  'INTERNAL_ERROR',
];

interface Health {
  up?: boolean;
  at: number;
  asking?: Promise<void> | undefined;
}

export class AgentTelemetry {
  readonly #meter = metrics.getMeter('tacet');
  readonly #calls = this.#meter.createCounter('tacet_gateway_agent_calls', {
    description: 'A2A calls that have ended, by agent and by outcome: ok, or the code of the error.',
  });
  readonly #seconds = this.#meter.createHistogram('tacet_gateway_agent_answer_seconds', {
    description: 'From forwarding a send until the agent has answered it, or begun its stream.',
    advice: { explicitBucketBoundaries: SECONDS },
  });
  readonly #up = this.#meter.createObservableGauge('tacet_gateway_agent_up', {
    description: 'Whether the agent answers.',
  });
  #health = new Map<Agent, Health>();

  constructor() {
    this.#up.addCallback(this.#read);
  }

  /** The agents that are served from now on. */
  watch(agents: readonly Agent[]): void {
    const before = new Map([...this.#health].map(([{ name }, { up }]) => [name, up]));
    this.#health = new Map(agents.map((agent) => [agent, { up: before.get(agent.name), at: -Infinity }]));
    for (const { name } of agents) for (const outcome of WATCHED) this.#calls.add(0, { agent: name, outcome });
  }

  /** Times a send. A failure does not count against the agent's health, since a caller may have provoked it. */
  async timed<Answer>(agent: Agent, send: () => Promise<Answer>): Promise<Answer> {
    const since = performance.now();
    const answer = await send();
    this.#seconds.record((performance.now() - since) / 1000, { agent: agent.name });
    Object.assign(this.#health.get(agent) ?? {}, { up: true, at: performance.now() });
    return answer;
  }

  /** Without an agent, the call was refused before it was known to be for one. */
  ended(agent: Agent | undefined, error?: unknown): void {
    const outcome = error === undefined ? 'ok' : codeOf(error);
    this.#calls.add(1, { agent: agent?.name ?? '', outcome });
    if (agent && outcome === 'AGENT_UNREACHABLE') Object.assign(this.#health.get(agent) ?? {}, { up: false });
  }

  close(): void {
    this.#up.removeCallback(this.#read);
  }

  /** Agents are asked only while someone reads the metrics, so one that scales to zero is otherwise left asleep. */
  readonly #read: ObservableCallback = async (result) => {
    const asking = [...this.#health].map(([agent, health]) => {
      if (performance.now() - health.at < FRESH_MS) return undefined;
      health.asking ??= answers(agent).then((up) => {
        Object.assign(health, { up, at: performance.now(), asking: undefined });
      });
      return health.asking;
    });
    await Promise.race([Promise.all(asking), sleep(SCRAPE_WAIT_MS, undefined, { ref: false })]);
    for (const [{ name }, { up }] of this.#health) if (up !== undefined) result.observe(Number(up), { agent: name });
  };
}

/** Asks for the card where that comes from the server that takes the calls, and else for a task that does not exist. */
async function answers(agent: Agent): Promise<boolean> {
  try {
    const { route, card } = await agent.describe();
    const servesCard = card && card !== agent.cardFile && route.endpoint.origin === new URL(agent.location).origin;
    await (servesCard ? agent.fetchCard() : agent.probe(route));
    return true;
  } catch (error) {
    return isRefusal(error) && error.status !== 503;
  }
}

function codeOf(error: unknown): string {
  if (isRefusal(error)) {
    return error.status === 200 ? (A2A_REASONS.get(error.error.code) ?? 'AGENT_ERROR') : 'AGENT_REFUSED';
  }
  const code = error instanceof RpcError ? reasonOf(error.error) : error instanceof TacetError ? error.code : undefined;
  if (code !== undefined && Object.hasOwn(ERROR_CODES, code)) return code;
  return (error instanceof RpcError && A2A_REASONS.get(error.error.code)) || 'INTERNAL';
}
