import type { Call, Workflow } from '../model.ts';
import { groupBy, range } from '../numbers.ts';
import { logNormal, pick, poisson, type Random, shuffled } from '../random.ts';
import type { Population } from './population.ts';

const CLIENTS = 12;
const OPTIONAL_STAGE_RUNS = 0.25;

/** The published workload. Clients take turns, so that every one of them runs every class. */
export function generateWorkflows(population: Population, perClass: number, random: Random): Workflow[] {
  return range(perClass).flatMap((round) =>
    population.classes.map(({ stages, optional }, label) => ({
      id: `w${round * population.classes.length + label}`,
      label: `class-${label}`,
      client: `client-${round % CLIENTS}`,
      content: 'prose',
      calls: stages
        .filter((_, position) => !optional.includes(position) || random() < OPTIONAL_STAGE_RUNS)
        .flatMap((capability) => stage(population, capability, random)),
    })),
  );
}

/** A registry query, then a streamed call to one of the capability's providers. */
function stage(population: Population, index: number, random: Random): Call[] {
  const { timeScale, requestBytes, updateBytes, providers } = population.capabilities[
    index
  ] as Population['capabilities'][number];
  const message = (bytes: number): Call['replies'][number] => ({
    afterMs: 250 * timeScale * logNormal(random, 0.45),
    size: Math.max(1, Math.round(bytes * logNormal(random, 0.4))),
  });
  return [
    { ...message(120), peer: 'registry', capability: `capability-${index}`, replies: [message(200)] },
    {
      ...message(requestBytes),
      peer: `agent-${pick(random, providers)}`,
      replies: range(poisson(random, 2.5) + 1).map(() => message(updateBytes)),
    },
  ];
}

/** The first `perClass` of each class, in their order. */
export function firstOfEachClass(workflows: readonly Workflow[], perClass: number): Workflow[] {
  const kept = new Set([...groupBy(workflows, ({ label }) => label).values()].flatMap((all) => all.slice(0, perClass)));
  return workflows.filter((workflow) => kept.has(workflow));
}

/** Twins of `count` workflows that make no call. */
export function idleTwins(workflows: readonly Workflow[], count: number, random: Random): Workflow[] {
  return shuffled(random, workflows)
    .slice(0, count)
    .map((workflow) => ({ ...workflow, id: `${workflow.id}-idle`, label: 'idle', calls: [] }));
}
