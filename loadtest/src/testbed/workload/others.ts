/** The workloads that are priced beside the paper's. */
import type { Call, ProfileName, Workflow } from '../model.ts';
import { range } from '../numbers.ts';
import { below, logNormal, poisson, type Random } from '../random.ts';

export interface Workload {
  readonly name: string;
  /** All are simulated. */
  readonly workflows: readonly Workflow[];
  /** So many of the first also run live. */
  readonly live: number;
  /** One of them is a crowd's load by itself, so a live run keeps it until the crowd has done its work. */
  readonly heavy?: boolean;
  /** Beside `direct`. */
  readonly profiles: readonly ProfileName[];
}

const PACED = ['interactive', 'cover'] as const;
const TOKENS = { streams: 5, perSecond: 30, events: 600 };
const FILE_BYTES = 2_000_000;

/** `paper` has its classes in turn, as the orchestrator's workflows do. */
export function otherWorkloads(paper: readonly Workflow[], random: Random): Workload[] {
  const named = (name: string, count: number, make: (index: number) => Partial<Workflow>): Workflow[] =>
    range(count).map((i) => ({
      label: name,
      client: `client-${i}`,
      content: 'prose',
      calls: [],
      ...make(i),
      id: `${name}-${i}`,
    }));
  const file: Call = { afterMs: 0, peer: 'agent-0', size: 100, replies: [{ afterMs: 0, size: FILE_BYTES }] };
  return [
    {
      name: 'paper, random content',
      workflows: named('random', paper.length, (i) => ({ ...paper[i], content: 'random' })),
      live: 16,
      profiles: PACED,
    },
    {
      name: 'orchestrator',
      workflows: named('orchestrator', paper.length, (i) => {
        const { label, client } = paper[i] as Workflow;
        return { label, client, calls: orchestrate(i % 8, random) };
      }),
      live: 8,
      profiles: PACED,
    },
    {
      name: 'token streams',
      workflows: named('tokens', 4, () => ({ calls: range(TOKENS.streams).map((i) => tokenStream(i, random)) })),
      live: 2,
      heavy: true,
      profiles: PACED,
    },
    {
      name: '2 MB with bulk: runs',
      workflows: named('file', 3, () => ({ content: 'random', bulk: true, calls: [file] })),
      live: 3,
      heavy: true,
      profiles: ['cover'],
    },
  ];
}

/** A prompt, and a model's answer at a few characters an event. */
function tokenStream(index: number, random: Random): Call {
  const replies = range(TOKENS.events).map((i) => ({
    afterMs: i === 0 ? 400 : 1000 / TOKENS.perSecond,
    size: 2 + below(random, 6),
  }));
  return { waitsFor: [], afterMs: 0, peer: `agent-${index}`, size: 400, appends: true, replies };
}

/**
 * Rounds of work. In each it thinks, asks the registry, and gives tasks to several agents at once, which report as
 * they go and then deliver. Its class sets how many rounds and agents there are, and how slow the agents are.
 */
function orchestrate(kind: number, random: Random): Call[] {
  const [rounds, width, paceMs] = [2 + (kind & 1), kind & 2 ? 4 : 2, kind & 4 ? 2600 : 1200];
  const about = (median: number): number => Math.round(median * logNormal(random, 0.4));
  const calls: Call[] = [];
  let waitsFor: number[] = [];
  for (const round of range(rounds)) {
    const query = calls.length;
    const found = [{ afterMs: about(100), size: about(400) }];
    const capability = `capability-${(kind + round) % 8}`;
    calls.push({ waitsFor, afterMs: about(1500), peer: 'registry', capability, size: about(120), replies: found });
    for (const worker of range(width)) {
      const progress = range(2 + poisson(random, 2)).map(() => ({ afterMs: about(paceMs), size: about(120) }));
      const replies = [...progress, { afterMs: about(paceMs), size: about(4000) }];
      calls.push({ waitsFor: [query], afterMs: about(100), peer: `agent-${worker}`, size: about(1200), replies });
    }
    waitsFor = range(width).map((i) => query + 1 + i);
  }
  return calls;
}
