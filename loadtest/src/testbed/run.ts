import { setImmediate as breathe } from 'node:timers/promises';
import { TacetError } from '@tacet/shared/errors';
import { contestsOf, evaluate, type Judging, scoreShuffled } from './evaluate.ts';
import { causesOf, markBroken, outlasting } from './explain.ts';
import { frontierPoint } from './frontier.ts';
import {
  GROUPS,
  PROFILE_NAMES,
  type ProfileName,
  type Recording,
  type Sample,
  type Shaper,
  type ShaperContext,
  type Workflow,
} from './model.ts';
import { PAPER_ROWS, scorePaperRow } from './observe/paper.ts';
import { isScored } from './observe/score.ts';
import { Output } from './output.ts';
import { type Assignment, emptyResults, type Plan, planOf, type TestbedOptions } from './plan.ts';
import { checkedObservers, checkedShapers } from './plugins/index.ts';
import { priceOf } from './price.ts';
import { type Random, seededRandom } from './random.ts';
import { aboveChance, belowChance, type Control, type Evaluation, type Results } from './results.ts';
import { type Simulation, simulate } from './simulate/simulate.ts';
import { sweepPoint, sweepShapes } from './simulate/sweep.ts';
import { firstOfEachClass, generateWorkflows } from './workload/generate.ts';
import { weighed } from './workload/messages.ts';
import { PUBLISHED_POPULATION } from './workload/population.ts';

const PAPER_PER_CLASS = 400;
const SWEEP_WORKFLOWS = { coarse: 64, fine: 160 };

/**
 * Runs the experiment and writes its files.
 *
 * @example
 * const { chance, profiles } = await runTestbed({ out: 'out', mode: 'simulated', quick: true });
 * console.log(chance, profiles.cover?.accuracy);
 */
export async function runTestbed(options: TestbedOptions): Promise<Results> {
  if (options.workflows?.length === 0) throw new TacetError('CONFIG_ERROR', 'There are no workflows to run.');
  return new Experiment(options).run();
}

class Experiment {
  readonly #options: TestbedOptions;
  readonly #plan: Plan;
  readonly #judging: Judging;
  readonly #shapers: Shaper[];
  readonly #output: Output;
  readonly #results: Results;
  /** Simulated `direct`: what all simulated prices are set against. */
  #direct: Recording[] = [];
  readonly #weighed = new Map<Workflow, Workflow>();

  constructor(options: TestbedOptions) {
    this.#options = options;
    this.#plan = planOf(options);
    this.#judging = { settings: this.#plan.settings, observers: checkedObservers(options.observers ?? []) };
    this.#shapers = checkedShapers(options.shapers ?? []);
    this.#output = new Output(options.out);
    this.#results = emptyResults(this.#plan);
  }

  async run(): Promise<Results> {
    const { signal } = this.#options;
    await this.#save();
    try {
      await this.#runWorkflows();
      await this.#runInsiders();
      this.#results.complete = true;
    } catch (error) {
      if (!signal?.aborted || error !== signal.reason) throw error;
    } finally {
      await this.#save();
    }
    return this.#results;
  }

  async #runWorkflows(): Promise<void> {
    const {
      workflows,
      population,
      only,
      paper = !workflows && population === undefined && !only?.length,
    } = this.#options;
    const { parts, settings, others } = this.#plan;
    if (parts.includes('traffic')) {
      // A researcher's own code runs first, so that a fault in it shows in seconds.
      await this.#simulateProfiles();
      await this.#runShapers();
      await this.#runControls();
    }
    await this.#simulateWorkloads();
    if (settings.mode === 'live' && (parts.includes('traffic') || parts.includes('workloads'))) await this.#runLive();
    if (paper) await this.#repeatPaper();
    if (!parts.includes('frontier')) return;
    if (!parts.includes('traffic')) {
      const sample = await this.#simulate({ ...others, idle: [] }, { profile: 'direct' });
      this.#direct = sample.busy;
      this.#results.simulated.direct = await evaluate(sample, sample.busy, { settings, observers: [], brief: true });
    }
    await this.#drawFrontier();
    if (this.#options.sweep || !this.#options.vary) await this.#sweep();
  }

  async #runInsiders(): Promise<void> {
    const { quick, signal, onProgress } = this.#options;
    const { parts, settings } = this.#plan;
    for (const part of parts) {
      if (part === 'traffic' || part === 'workloads' || part === 'frontier') continue;
      signal?.throwIfAborted();
      await this.#save();
      const { probeAsRelay, watchAsGateway } = await import('./insiders/index.ts');
      const { watchHub } = await import('./hub/index.ts');
      const { step, observe } = {
        gateway: { step: 'Watching as the gateway', observe: watchAsGateway },
        relay: { step: 'Probing as the relay', observe: probeAsRelay },
        hub: { step: 'Watching a hub', observe: watchHub },
      }[part];
      const progress = (done: number): void => onProgress?.(step, done);
      progress(0);
      const note = (text: string): void => void this.#results.notes.push(text);
      this.#results.insiders.push(...(await observe({ settings, quick, signal, note, onProgress: progress })));
      progress(1);
    }
  }

  async #save(): Promise<void> {
    markBroken(this.#results);
    this.#output.results(this.#results);
    await this.#output.report(this.#results);
  }

  /** Does `action` for each item, with progress, and with a chance to be interrupted in between. */
  async #each<T>(step: string, items: readonly T[], action: (item: T) => Promise<void> | void): Promise<void> {
    for (const [index, item] of items.entries()) {
      this.#options.onProgress?.(step, index / items.length);
      await breathe();
      this.#options.signal?.throwIfAborted();
      await action(item);
      this.#output.results(this.#results);
    }
    if (items.length > 0) this.#options.onProgress?.(step, 1);
  }

  async #record(
    name: string,
    work: Assignment,
    one: (w: Workflow, random: Random, meddle: boolean) => Recording,
  ): Promise<Sample> {
    const sample: Sample = { busy: [], idle: [], meddled: [] };
    for (const group of GROUPS) {
      for (const workflow of work[group]) {
        await breathe();
        this.#options.signal?.throwIfAborted();
        const random = seededRandom(this.#plan.settings.seed, name, group, workflow.id);
        sample[group].push(one(await this.#weigh(workflow), random, group === 'meddled'));
      }
    }
    return sample;
  }

  async #weigh(workflow: Workflow): Promise<Workflow> {
    const result = this.#weighed.get(workflow) ?? (await weighed(workflow));
    this.#weighed.set(workflow, result);
    return result;
  }

  #simulate(work: Assignment, variant: Pick<Simulation, 'profile' | 'fault'>): Promise<Sample> {
    const simulation = { ...this.#plan.settings, ...variant };
    return this.#record(variant.fault ?? variant.profile, work, (workflow, random, meddle) =>
      simulate(workflow, { ...simulation, meddle }, random),
    );
  }

  #publish(name: string, sample: Sample): Promise<Evaluation> {
    for (const group of GROUPS) {
      for (const recording of sample[group]) this.#output.trace(name, group, recording);
    }
    this.#output.labels(name, contestsOf(sample, this.#plan.settings.seed));
    return evaluate(sample, this.#direct, this.#judging);
  }

  #keep(profile: ProfileName, { busy }: Sample, evaluation: Evaluation): void {
    const causes = causesOf(profile, busy, evaluation.observers, this.#plan.settings);
    this.#results.profiles[profile] = { ...evaluation, causes };
    markBroken(this.#results);
  }

  async #simulateProfiles(): Promise<void> {
    const forComparison = this.#plan.settings.mode === 'live';
    await this.#each('Simulating profiles', PROFILE_NAMES, async (profile) => {
      const work = this.#plan.profiles[profile];
      // The comparison is mostly of prices, which need no more workflows than have a direct twin.
      const twins = new Set(this.#plan.profiles.direct.busy);
      const compared = { ...work, busy: work.busy.filter((workflow) => twins.has(workflow)), meddled: [] };
      const sample = await this.#simulate(forComparison ? compared : work, { profile });
      if (profile === 'direct') this.#direct = sample.busy;
      if (!forComparison) this.#keep(profile, sample, await this.#publish(profile, sample));
      else this.#results.simulated[profile] = await evaluate(sample, this.#direct, { ...this.#judging, brief: true });
    });
  }

  async #runShapers(): Promise<void> {
    const { settings, others } = this.#plan;
    await this.#each('Running shapers', this.#shapers, async ({ name, shape }) => {
      const sample = await this.#record(name, others, (workflow, random) => {
        const context: ShaperContext = {
          random,
          rttMs: settings.rttMs,
          loss: settings.loss,
          simulate: (profile, own) => simulate(own, { ...settings, profile }, random),
        };
        return { ...shape(structuredClone(workflow), context), workflow };
      });
      this.#results.shapers.push({ name, ...(await this.#publish(name, sample)) });
    });
  }

  async #runControls(): Promise<void> {
    const { settings, others } = this.#plan;
    const add = (name: string, expected: Control['expected'], observers: Control['observers']): void => {
      const caught = aboveChance(observers).length > 0;
      const met = expected === 'caught' ? caught : !caught && belowChance(observers).length === 0;
      const passed = Object.values(observers).some(isScored) ? met : null;
      this.#results.controls.push({ name, expected, observers, passed });
    };
    add('direct, with shuffled labels', 'chance', { link: scoreShuffled(this.#direct, settings) });
    await this.#each('Running controls', ['early replies', 'stops with the work'] as const, async (fault) => {
      const sample = await this.#simulate(others, { profile: 'cover', fault });
      const { observers } = await evaluate(sample, this.#direct, { settings, observers: [], brief: true });
      add(
        fault === 'early replies' ? 'cover that replies early when it has data' : `cover that ${fault}`,
        'caught',
        observers,
      );
    });
  }

  async #simulateWorkloads(): Promise<void> {
    const { settings, workloads } = this.#plan;
    await this.#each('Simulating other workloads', workloads, async ({ name, workflows, profiles }) => {
      const work = { busy: workflows, idle: [], meddled: [] };
      const direct = (await this.#simulate(work, { profile: 'direct' })).busy;
      const hasClasses = new Set(workflows.map(({ label }) => label)).size > 1;
      for (const profile of profiles) {
        const sample = await this.#simulate(work, { profile });
        const judging = { settings, observers: [], brief: true };
        const link = hasClasses ? (await evaluate(sample, direct, judging)).observers.link : undefined;
        this.#results.workloads.push({
          workload: name,
          profile,
          simulated: priceOf(sample, direct),
          outlasting: outlasting(sample.busy, settings.epochMs),
          ...(link && { link }),
        });
      }
    });
  }

  #priceLive(priced: Record<ProfileName, Recording[]>): void {
    for (const row of this.#results.workloads) {
      const workflows = this.#plan.workloads.find(({ name }) => name === row.workload)?.workflows;
      const busy = priced[row.profile].filter(({ workflow }) => workflows?.includes(workflow));
      const { seconds, bytes, timeRatio, bytesRatio } = priceOf({ busy, idle: [] }, priced.direct);
      if (seconds > 0) row.live = { seconds, bytes, timeRatio, bytesRatio, workflows: busy.length };
    }
  }

  async #runLive(): Promise<void> {
    const { signal, onProgress, recordForMs } = this.#options;
    await this.#save();
    const { recordLive } = await import('./live/record.ts');
    const { samples, priced, load, notes } = await recordLive(this.#plan, {
      signal,
      recordForMs,
      onStocking: (done) => onProgress?.('Drawing tokens', done),
      onProgress: (done) => onProgress?.('Recording live traffic', done),
      onRecording: (profile, group, recording) => this.#output.trace(profile, group, recording),
    });
    this.#results.notes.push(...notes);
    this.#results.load = load;
    this.#priceLive(priced);
    // Even after an interruption: these recordings took the longest to make.
    for (const [index, profile] of PROFILE_NAMES.entries()) {
      const sample = samples[profile];
      if (sample.busy.length > 0) {
        this.#output.labels(profile, contestsOf(sample, this.#plan.settings.seed));
        this.#keep(profile, sample, await evaluate(sample, samples.direct.busy, this.#judging));
        this.#output.results(this.#results);
      }
      onProgress?.('Scoring live traffic', (index + 1) / PROFILE_NAMES.length);
    }
    await this.#save();
    signal?.throwIfAborted();
  }

  async #repeatPaper(): Promise<void> {
    const { seed, trees } = this.#plan.settings;
    const workflows = generateWorkflows(PUBLISHED_POPULATION, PAPER_PER_CLASS, seededRandom(seed, 'paper'));
    await this.#each('Repeating the paper', PAPER_ROWS, (row) => {
      this.#results.paper.push(scorePaperRow(workflows, row, { trees, random: seededRandom(seed, row.name) }));
    });
  }

  async #drawFrontier(): Promise<void> {
    const { settings, others, variants } = this.#plan;
    const workflows: Workflow[] = [];
    for (const workflow of others.busy) workflows.push(await this.#weigh(workflow));
    await this.#each('Drawing the frontier', variants, async (variant) => {
      this.#results.frontier.push(
        await frontierPoint(workflows, this.#direct, variant, settings, this.#options.signal),
      );
    });
  }

  async #sweep(): Promise<void> {
    const { settings, others } = this.#plan;
    const grid = this.#options.sweep ? 'fine' : 'coarse';
    const classes = Math.round(1 / this.#results.chance);
    const some = firstOfEachClass(others.busy, Math.ceil(SWEEP_WORKFLOWS[grid] / classes));
    const workflows = await Promise.all(some.map((workflow) => this.#weigh(workflow)));
    await this.#each('Sweeping cell shapes', sweepShapes(grid), (cell) => {
      this.#results.sweep.push(sweepPoint(workflows, this.#direct, { ...settings, cell }, settings.seed));
    });
  }
}
