import { availableParallelism, cpus } from 'node:os';
import { type CellShape, DEFAULT_CELL } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { EPOCH_MS } from '@tacet/shared/pacing';
import { type Variation, variantsOf } from './frontier.ts';
import type { Observer, ProfileName, Sample, Shaper, Workflow } from './model.ts';
import { groupBy, range } from './numbers.ts';
import { MIN_PER_CLASS, MIN_WORKFLOWS } from './observe/score.ts';
import { seededRandom, shuffled } from './random.ts';
import type { Mode, Results, RunSettings, Variant } from './results.ts';
import { quote } from './workload/assemble.ts';
import { firstOfEachClass, generateWorkflows, idleTwins } from './workload/generate.ts';
import { otherWorkloads, type Workload } from './workload/others.ts';
import { type Population, PUBLISHED_POPULATION, pickPopulation } from './workload/population.ts';

/** Observers of the workflows' traffic, the price of other workloads and of other settings, and three insiders. */
export const PARTS = ['traffic', 'workloads', 'frontier', 'gateway', 'relay', 'hub'] as const;
const SIMULATED_PARTS: readonly Part[] = ['traffic', 'workloads', 'frontier'];
export type Part = (typeof PARTS)[number];

export interface TestbedOptions {
  /** The folder for `report.html`, `results.json`, `traces.jsonl` and `labels.csv`. */
  readonly out: string;
  /** `live` unless set. */
  readonly mode?: Mode | undefined;
  /** The parts to run. By default all, but no insiders when simulated or given a workload. */
  readonly only?: readonly Part[] | undefined;
  /** Fewer workflows, trials and trees. */
  readonly quick?: boolean | undefined;
  readonly seed?: number | undefined;
  /** How many seeds, from `seed` up, the generated workflows come from. 3, or 1 in a quick run. */
  readonly seeds?: number | undefined;
  /** Your own, in place of the published generator's. */
  readonly workflows?: readonly Workflow[] | undefined;
  /** Picks other agents and classes than the paper's, from this seed. */
  readonly population?: number | undefined;
  /** Workflows of each class for each profile. */
  readonly perClass?: number | undefined;
  readonly observers?: readonly Observer[] | undefined;
  readonly shapers?: readonly Shaper[] | undefined;
  /** Sweeps a fine grid of ticks and cell sizes, in place of a coarse one. */
  readonly sweep?: boolean | undefined;
  /** Whether to repeat the published experiment. By default, when the workload is the paper's and `only` is unset. */
  readonly paper?: boolean | undefined;
  readonly rttMs?: number | undefined;
  readonly loss?: number | undefined;
  readonly cell?: Partial<CellShape> | undefined;
  readonly epochMs?: number | undefined;
  /** The mean of a paced client's wait before each call. */
  readonly callDelayMs?: number | undefined;
  /** The settings for the frontier to try, in place of its usual few. */
  readonly vary?: Variation | undefined;
  /** A live run starts no more clients after this long, and scores those that it has. */
  readonly recordForMs?: number | undefined;
  /** What the report should say of the workflows, such as what their reading left out. */
  readonly notes?: readonly string[] | undefined;
  /** Ends the run early. What was measured is kept, and the results say `complete: false`. */
  readonly signal?: AbortSignal | undefined;
  /** `done` runs from 0 to 1 within each step. */
  readonly onProgress?: ((step: string, done: number) => void) | undefined;
}

export type Assignment = Record<keyof Sample, readonly Workflow[]>;

/** What is to be measured. */
export interface Plan {
  readonly parts: readonly Part[];
  readonly settings: RunSettings;
  readonly profiles: Record<ProfileName, Assignment>;
  /** For shapers, and the controls. */
  readonly others: Assignment;
  /** Priced beside the paper's workload. None with a workload of the user's own. */
  readonly workloads: readonly Workload[];
  readonly variants: readonly Variant[];
  readonly notes: readonly string[];
}

/**
 * Workflows of each class. With 8 classes, 171 of each find a link observer of accuracy 0.16 above chance four times in
 * five. A live client stays for an epoch, so a live run has that many only under `cover`, and `few` under the rest.
 */
const SCALES = {
  quick: { perClass: 16, few: 16, seeds: 1, trees: 60 },
  full: { perClass: 171, few: 16, seeds: 3, trees: 200 },
};
/** Enough for shapers, controls and the frontier, of which there are many to run. */
const SIDE_PER_CLASS = 48;
/** `direct` is cheap, and an observer that learns endpoints needs examples of each. */
const DIRECT_FACTOR = 2.5;
const MIN_IDLE = 10;
const MIN_MEDDLED = 64;
const MAX_RARE_SHOWN = 10;
const NOTHING: Assignment = { busy: [], idle: [], meddled: [] };

function partsOf({ mode, only, workflows, population, vary, observers, shapers }: TestbedOptions): readonly Part[] {
  const published = !workflows && population === undefined;
  const usual = mode !== 'simulated' && published ? PARTS : SIMULATED_PARTS;
  const parts = only?.length ? [...new Set(only)] : usual;
  const refuse = (message: string): never => {
    throw new TacetError('CONFIG_ERROR', message);
  };
  if (mode === 'simulated' && parts.some((part) => !SIMULATED_PARTS.includes(part))) {
    refuse('The gateway, the relay and the hub observe only live runs. Drop --mode simulated.');
  }
  if (only?.includes('workloads') && !published)
    refuse('The other workloads go with the published one. Drop --only workloads.');
  if (vary && !parts.includes('frontier')) refuse('--vary is for the frontier. Add --only frontier.');
  if ((observers?.length || shapers?.length) && !parts.includes('traffic'))
    refuse('--observer and --shaper are for the traffic part. Add --only traffic.');
  return published ? parts : parts.filter((part) => part !== 'workloads');
}

/** The seeds take turns, so that the first workflows of each class come from all of them. */
function fromSeeds(population: Population, perClass: number, first: number, seeds: number): Workflow[] {
  const each = range(seeds).map((offset) => {
    const seed = first + offset;
    const named = (name: string): string => (offset === 0 ? name : `${name}.${seed}`);
    const own = generateWorkflows(population, Math.ceil(perClass / seeds), seededRandom(seed, 'workload'));
    return own.map((workflow) => ({ ...workflow, seed, id: named(workflow.id), client: named(workflow.client) }));
  });
  return (each[0] ?? []).flatMap((_, i) => each.map((own) => own[i] as Workflow));
}

/** Real traces have strays, and one class that is too rare to score would leave all unscored. */
function withoutRare(given: readonly Workflow[]): { workflows: readonly Workflow[]; note?: string } {
  const classes = groupBy(given, ({ label }) => label);
  const rare = new Set([...classes].flatMap(([label, { length }]) => (length < MIN_PER_CLASS ? [label] : [])));
  const workflows = given.filter(({ label }) => !rare.has(label));
  if (rare.size === 0 || classes.size - rare.size < 2 || workflows.length < MIN_WORKFLOWS) return { workflows: given };
  const names =
    [...rare].slice(0, MAX_RARE_SHOWN).map(quote).join(', ') + (rare.size > MAX_RARE_SHOWN ? ' and more' : '');
  const count = given.length - workflows.length;
  return {
    workflows,
    note: `Workflows of classes that have under ${MIN_PER_CLASS} are left out: ${count}, labelled ${names}.`,
  };
}

export function planOf(options: TestbedOptions): Plan {
  const { mode = 'live', seed = 1, rttMs = 40, loss = 0, epochMs = EPOCH_MS, population, cell } = options;
  const { workflows, note } = options.workflows ? withoutRare(options.workflows) : {};
  const parts = partsOf(options);
  const scale = SCALES[options.quick ? 'quick' : 'full'];
  const { seeds = workflows ? 1 : scale.seeds, callDelayMs } = options;
  if (workflows && seeds > 1) {
    throw new TacetError('CONFIG_ERROR', 'Seeds make generated workflows, and would add none to yours. Drop --seeds.');
  }
  const labels = new Set(workflows?.map(({ label }) => label)).size || PUBLISHED_POPULATION.classes.length;
  // With fewer classes than the paper's, a quick run takes more of each, or it would have too few to score.
  const enough = (count: number): number =>
    options.perClass ??
    (workflows && !options.quick
      ? workflows.length
      : Math.ceil(count * Math.max(1, PUBLISHED_POPULATION.classes.length / labels)));
  const perClass = enough(scale.perClass);
  const few = mode === 'live' && parts.includes('traffic') ? enough(scale.few) : perClass;
  const directPerClass = Math.ceil(few * DIRECT_FACTOR);
  const classes = population === undefined ? PUBLISHED_POPULATION : pickPopulation(seededRandom(population));
  // A file is often in order of client or of time, so its first workflows are no fair sample.
  const given = workflows
    ? shuffled(seededRandom(seed, 'workload'), workflows)
    : fromSeeds(classes, Math.max(perClass, directPerClass), seed, seeds);
  const withIdle = (count: number, idleShare = 1 / 4): Assignment => {
    const busy = firstOfEachClass(given, count);
    const idle = idleTwins(busy, Math.max(MIN_IDLE, Math.ceil(busy.length * idleShare)), seededRandom(seed, 'idle'));
    return { busy, idle, meddled: [] };
  };
  const [cover, rest] = [withIdle(perClass, few / perClass / 4), withIdle(few)];
  // Only a live run has to save on clients.
  const meddled =
    mode === 'simulated'
      ? cover.busy
      : firstOfEachClass(cover.busy, Math.ceil(Math.max(few / 2, MIN_MEDDLED / labels)));
  const others = withIdle(Math.min(perClass, directPerClass, enough(SIDE_PER_CLASS)));
  const generated = population === undefined ? 'the published one' : `population ${population}`;
  const settings: RunSettings = {
    mode: parts.every((part) => part === 'frontier') ? 'simulated' : mode,
    seed,
    seeds,
    workload: workflows ? `${cover.busy.length} of ${options.workflows?.length} given workflows` : generated,
    rttMs,
    loss,
    callDelayMs,
    cell: {
      up: cell?.up ?? DEFAULT_CELL.up,
      down: cell?.down ?? DEFAULT_CELL.down,
      tickMs: cell?.tickMs ?? DEFAULT_CELL.tickMs,
    },
    epochMs,
    trees: scale.trees,
  };
  const observed = (work: Assignment): Assignment => (parts.includes('traffic') ? work : NOTHING);
  return {
    parts,
    settings,
    profiles: {
      direct: observed({ ...NOTHING, busy: firstOfEachClass(given, directPerClass) }),
      bare: observed({ ...rest, idle: [] }),
      interactive: observed(rest),
      cover: observed({ ...cover, meddled }),
    },
    others,
    workloads: parts.includes('workloads') ? otherWorkloads(others.busy, seededRandom(seed, 'others')) : [],
    variants: parts.includes('frontier') ? variantsOf(settings, options.vary) : [],
    notes: [...(options.notes ?? []), ...(note ? [note] : [])],
  };
}

export function emptyResults({ settings, others, notes }: Plan): Results {
  return {
    version: 1,
    complete: false,
    settings,
    machine: `${availableParallelism()} × ${cpus()[0]?.model.trim() ?? process.arch}, Node ${process.versions.node}`,
    chance: 1 / new Set(others.busy.map(({ label }) => label)).size,
    profiles: {},
    simulated: {},
    shapers: [],
    workloads: [],
    insiders: [],
    controls: [],
    paper: [],
    frontier: [],
    sweep: [],
    notes: [...notes],
  };
}
