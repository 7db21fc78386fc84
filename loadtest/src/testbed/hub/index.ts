/** Observers of a hub: its relay, someone who watches the links on both sides of it, and the hub itself. */
import type { InsiderOptions } from '../insiders/index.ts';
import { OVERLOADED_MS, watchLateness } from '../live/lateness.ts';
import { seededRandom, shuffled } from '../random.ts';
import type { Insider } from '../results.ts';
import { generateWorkflows } from '../workload/generate.ts';
import { PUBLISHED_POPULATION } from '../workload/population.ts';
import { GATEWAYS, type Trial, watchHubCrowd } from './crowd.ts';
import { scoreHub } from './observers.ts';

const CROWD = { size: 32, watchMs: 12_000 };
/** Workflows of each class: to one gateway through the hub, to one without it, and spread over all through it. */
const PER_CLASS = { quick: { single: 10, direct: 6, spread: 8 }, full: { single: 40, direct: 10, spread: 30 } };

export async function watchHub({ settings, quick, signal, onProgress, note }: InsiderOptions): Promise<Insider[]> {
  const { cell, seed, trees } = settings;
  const random = seededRandom(seed, 'hub');
  const perClass = PER_CLASS[quick ? 'quick' : 'full'];
  const trialsOf = (count: number, hub: boolean): Trial[] =>
    shuffled(random, generateWorkflows(PUBLISHED_POPULATION, count, random)).map((workflow) => ({ workflow, hub }));
  const toOne = (trial: Trial, index: number): Trial => ({ ...trial, gateway: index % GATEWAYS });
  const trials = shuffled(random, [
    ...trialsOf(perClass.single, true).map(toOne),
    ...trialsOf(perClass.direct, false).map(toOne),
    ...trialsOf(perClass.spread, true),
  ]);
  const lateness = watchLateness();
  let lateMs = 0;
  const log = await watchHubCrowd(trials, { ...CROWD, cell, random, signal, onProgress }).finally(() => {
    lateMs = lateness();
  });
  if (lateMs > OVERLOADED_MS) {
    note(
      `The machine was overloaded: the hub’s clients ran ${lateMs} ms late on average. That blurs their timing, and ` +
        'can hide a leak. Run again on a quiet machine.',
    );
  }
  return scoreHub(log, cell.tickMs, { trees, random });
}
