import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { CellShape } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { PROFILE_NAMES, type ProfileName, type Recording, type Sample } from '../model.ts';
import { range } from '../numbers.ts';
import { MIN_WORKFLOWS } from '../observe/score.ts';
import type { Plan } from '../plan.ts';
import { seededRandom } from '../random.ts';
import type { LiveLoad } from '../results.ts';
import { deploy, type LiveDeployment } from './deployment.ts';
import { OVERLOADED_MS, watchLateness } from './lateness.ts';
import { play } from './play.ts';
import { openStocker } from './stocker.ts';
import { CrowdSizer, meanStayMs, type Start, timetable } from './timetable.ts';

/** So many failures, with no success, mean that nothing works. */
const HOPELESS = 10;
const DRAWS_AT_ONCE = 16;
const MAX_STARTS_PER_SECOND = 12;
/** After the crowd's last start, about when its last work is done. */
const SETTLE_MS = 12_000;

interface LiveOptions {
  readonly signal: AbortSignal | undefined;
  /** No client of the crowd starts later than this after the first. */
  readonly recordForMs: number | undefined;
  onStocking(done: number): void;
  onProgress(done: number): void;
  onRecording(profile: ProfileName, group: keyof Sample, recording: Recording): void;
}

interface LiveOutcome {
  readonly samples: Record<ProfileName, Sample>;
  /** Of the other workloads, by profile. */
  readonly priced: Record<ProfileName, Recording[]>;
  readonly load: LiveLoad;
  readonly notes: string[];
}

/** Runs the plan over real sockets. After an interruption it resolves with the workflows that had finished. */
export async function recordLive(plan: Plan, options: LiveOptions): Promise<LiveOutcome> {
  const { settings } = plan;
  const { crowd, heavy } = timetable(plan);
  const starts = [...crowd, ...heavy.flat()];
  const hopeless = new AbortController();
  const signal = options.signal ? AbortSignal.any([options.signal, hopeless.signal]) : hopeless.signal;
  setMaxListeners(0, signal);
  const recordings = new Map<Start, Recording>();
  const failures: string[] = [];
  const peers = new Set(starts.flatMap(({ workflow }) => workflow.calls.map(({ peer }) => peer)));

  // A client counts half when it starts, since a covered one takes an epoch to finish.
  let steps = 0;
  const step = (): void => options.onProgress(++steps / (2 * starts.length));
  options.onStocking(0);
  const deployment = await deploy(settings, [...peers]);
  const folders = await stockAll(deployment, settings.cell, starts, signal, options.onStocking).catch(
    async (error: unknown) => {
      await deployment.close();
      throw error;
    },
  );
  options.onProgress(0);
  let running = 0;
  const run = async (start: Start): Promise<void> => {
    const { profile, group, workflow, priceOnly, ownThread } = start;
    if (signal.aborted) return;
    running++;
    step();
    try {
      const data = folders.get(start) as string;
      const role = { deployment, workflow, profile, data, priceOnly, ownThread, meddled: group === 'meddled' };
      const recording = await play({ ...role, epochMs: settings.epochMs, callDelayMs: settings.callDelayMs }, signal);
      recordings.set(start, ownThread ? { ...recording, ownThread } : recording);
      if (!priceOnly) options.onRecording(profile, group, recording);
    } catch (error) {
      if (signal.aborted) return;
      failures.push(`under ${profile}: ${messageOf(error)}`);
      if (failures.length >= HOPELESS && recordings.size === 0) hopeless.abort();
    } finally {
      running--;
    }
    step();
  };
  const pause = (ms: number): Promise<void> => sleep(ms, undefined, { signal }).catch(() => {});
  // A run too small to score is only a trial, and need not wait.
  if (crowd.length >= MIN_WORKFLOWS) await pause(Math.max(0, deployment.settledAt - Date.now()));
  const lateness = watchLateness();
  const capacity = new CrowdSizer(() => running);
  const random = seededRandom(settings.seed, 'starts');
  const stayMs = meanStayMs(crowd, settings.epochMs);
  const runs: Promise<void>[] = [];
  const until = Date.now() + (options.recordForMs ?? Number.POSITIVE_INFINITY);
  for (const start of crowd) {
    if (Date.now() > until) break;
    // Evenly spread, so that the clients do not all work at once and then all idle.
    do await pause((0.5 + random()) * Math.max(1000 / MAX_STARTS_PER_SECOND, stayMs / capacity.atOnce));
    while (running > capacity.atOnce && !signal.aborted);
    runs.push(run(start));
  }
  const load = capacity.stop();
  if (heavy.length > 0) await pause(SETTLE_MS);
  for (const together of heavy) await Promise.all(together.map(run));
  await Promise.all(runs);
  const lateMs = lateness();
  await deployment.close();

  const notes: string[] = [];
  if (runs.length < crowd.length) {
    notes.push(`The time for recording ended after ${runs.length} of ${crowd.length} clients, taken in random order.`);
  }
  if (failures.length > 0) {
    const note = `${failures.length} live workflows failed and are left out. The first, ${failures[0]}`;
    if (recordings.size === 0) throw new TacetError('TESTBED_FAILED', note);
    notes.push(note);
  }
  if (lateMs > OVERLOADED_MS) {
    notes.push(
      `The machine was overloaded: the clients ran ${lateMs} ms late on average, though the run fitted itself to ` +
        `${Math.round(load.clients)} at once. That raises the price, and can stretch work past its epoch, which ` +
        'observers see. Run again on a quiet machine.',
    );
  }
  const priced = PROFILE_NAMES.map((name) => [
    name,
    [...recordings].flatMap(([{ profile, priceOnly }, recording]) => (priceOnly && profile === name ? recording : [])),
  ]);
  const ownThreads = [...recordings.keys()].filter(({ ownThread }) => ownThread).length;
  return {
    samples: sortOut(plan, recordings),
    priced: Object.fromEntries(priced),
    load: { ...load, lateMs, ownThreads },
    notes,
  };
}

/** Each client's data folder. All tokens are drawn before the run, so that signing them disturbs no timing. */
async function stockAll(
  deployment: LiveDeployment,
  cell: CellShape,
  starts: readonly Start[],
  signal: AbortSignal,
  onProgress: (done: number) => void,
): Promise<Map<Start, string>> {
  const folders = new Map<Start, string>();
  const waiting = [...starts];
  const here = await openStocker(deployment.gatewayUrl, deployment.gatewayKey, cell);
  // Making wallets is most of the work, so this thread takes half of it.
  const stock = async (turn: number): Promise<void> => {
    for (let start = waiting.pop(); start && !signal.aborted; start = waiting.pop()) {
      const count = start.profile === 'direct' ? 0 : start.workflow.calls.length;
      const client = await deployment.operator.call('enrol', count);
      if (count > 0) await (turn % 2 === 0 ? here.stock(client) : deployment.operator.call('stock', client));
      folders.set(start, client.data);
      onProgress(folders.size / starts.length);
    }
  };
  await Promise.all(range(DRAWS_AT_ONCE).map(stock)).finally(() => here.close());
  return folders;
}

/** By profile and group, in the plan's order. */
function sortOut({ profiles }: Plan, recordings: ReadonlyMap<Start, Recording>): LiveOutcome['samples'] {
  const own = (profile: ProfileName, group: keyof Sample): Recording[] => {
    const matching = [...recordings].filter(([start]) => start.profile === profile && start.group === group);
    const byWorkflow = new Map(matching.map(([{ workflow }, recording]) => [workflow, recording]));
    return profiles[profile][group].flatMap((workflow) => byWorkflow.get(workflow) ?? []);
  };
  const samples = PROFILE_NAMES.map((name) => [
    name,
    { busy: own(name, 'busy'), idle: own(name, 'idle'), meddled: own(name, 'meddled') },
  ]);
  return Object.fromEntries(samples);
}
