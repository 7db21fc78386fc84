import { availableParallelism, cpus } from 'node:os';
import { type CellShape, DEFAULT_CELL } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { EPOCH_MS } from '@tacet/shared/pacing';
import type { Observer, ProfileName, Sample, Shaper, Workflow } from './model.ts';
import { seededRandom, shuffled } from './random.ts';
import type { Mode, Results, RunSettings } from './results.ts';
import { firstOfEachClass, generateWorkflows, idleTwins } from './workload/generate.ts';
import { otherWorkloads, type Workload } from './workload/others.ts';
import { PUBLISHED_POPULATION, pickPopulation } from './workload/population.ts';

/** Observers of the workflows' traffic, the gateway that guesses, the relay that probes, and those of a hub. */
export const PARTS = ['traffic', 'gateway', 'relay', 'hub'] as const;
export type Part = (typeof PARTS)[number];

export interface TestbedOptions {
  /** The folder for `report.html`, `results.json`, `traces.jsonl` and `labels.csv`. */
  readonly out: string;
  /** `live` unless set. */
  readonly mode?: Mode | undefined;
  /** The parts to run. By default all, but `traffic` alone when simulated or given a workload. */
  readonly only?: readonly Part[] | undefined;
  /** Fewer workflows, trials and trees. */
  readonly quick?: boolean | undefined;
  readonly seed?: number | undefined;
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
  /** Whether to repeat the published experiment. By default, when the workload is the paper's. */
  readonly paper?: boolean | undefined;
  readonly rttMs?: number | undefined;
  readonly loss?: number | undefined;
  readonly cell?: Partial<CellShape> | undefined;
  readonly epochMs?: number | undefined;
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
}

const SCALES = { quick: { perClass: 16, trees: 60 }, full: { perClass: 100, trees: 200 } };
/** `direct` is cheap, and an observer that learns endpoints needs examples of each. */
const DIRECT_FACTOR = 2.5;
const MIN_IDLE = 10;
const MIN_MEDDLED = 64;

export function planOf(options: TestbedOptions): Plan {
  const { mode = 'live', seed = 1, rttMs = 40, loss = 0, epochMs = EPOCH_MS, population, workflows, cell } = options;
  const published = !workflows && population === undefined;
  const whole = mode === 'live' && published;
  const parts = options.only?.length ? [...new Set(options.only)] : whole ? PARTS : (['traffic'] as const);
  if (mode !== 'live' && parts.some((part) => part !== 'traffic')) {
    throw new TacetError(
      'CONFIG_ERROR',
      'The gateway, the relay and the hub observe only live runs. Drop --mode simulated.',
    );
  }
  const scale = SCALES[options.quick ? 'quick' : 'full'];
  const labels = new Set(workflows?.map(({ label }) => label)).size || PUBLISHED_POPULATION.classes.length;
  // With fewer classes than the paper's, a quick run takes more of each, or it would have too few to score.
  const enough = Math.ceil(scale.perClass * Math.max(1, PUBLISHED_POPULATION.classes.length / labels));
  const perClass = options.perClass ?? (workflows && !options.quick ? workflows.length : enough);
  const directPerClass = Math.ceil(perClass * DIRECT_FACTOR);
  const classes = population === undefined ? PUBLISHED_POPULATION : pickPopulation(seededRandom(population));
  const random = seededRandom(seed, 'workload');
  // A file is often in order of client or of time, so its first workflows are no fair sample.
  const given = workflows ? shuffled(random, workflows) : generateWorkflows(classes, directPerClass, random);
  const all = firstOfEachClass(given, directPerClass);
  const busy = firstOfEachClass(all, perClass);
  const idle = idleTwins(busy, Math.max(MIN_IDLE, Math.ceil(busy.length / 4)), seededRandom(seed, 'idle'));
  // Only a live run has to save on clients.
  const meddled =
    mode === 'simulated' ? busy : firstOfEachClass(busy, Math.ceil(Math.max(perClass / 2, MIN_MEDDLED / labels)));
  const generated = population === undefined ? 'the published one' : `population ${population}`;
  return {
    parts,
    settings: {
      mode,
      seed,
      workload: workflows ? `${busy.length} of ${workflows.length} given workflows` : generated,
      rttMs,
      loss,
      cell: {
        up: cell?.up ?? DEFAULT_CELL.up,
        down: cell?.down ?? DEFAULT_CELL.down,
        tickMs: cell?.tickMs ?? DEFAULT_CELL.tickMs,
      },
      epochMs,
      trees: scale.trees,
    },
    profiles: {
      direct: { busy: all, idle: [], meddled: [] },
      bare: { busy, idle: [], meddled: [] },
      interactive: { busy, idle, meddled: [] },
      cover: { busy, idle, meddled },
    },
    others: { busy, idle, meddled: [] },
    workloads: published ? otherWorkloads(busy, seededRandom(seed, 'others')) : [],
  };
}

export function emptyResults({ settings, others }: Plan): Results {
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
    sweep: [],
    notes: [],
  };
}
