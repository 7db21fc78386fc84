import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { PROFILE_NAMES, type ProfileName, type Recording, type Sample } from '../model.ts';
import { range } from '../numbers.ts';
import type { Plan } from '../plan.ts';
import { deploy, type LiveDeployment } from './deployment.ts';
import { OVERLOADED_MS, watchLateness } from './lateness.ts';
import { play } from './play.ts';
import { type Start, timetable } from './timetable.ts';

/** So many failures, with no success, mean that nothing works. */
const HOPELESS = 10;
const DRAWS_AT_ONCE = 16;

export interface LiveOptions {
  readonly signal: AbortSignal | undefined;
  onProgress(done: number): void;
  onRecording(profile: ProfileName, group: keyof Sample, recording: Recording): void;
}

export interface LiveOutcome {
  readonly samples: Record<ProfileName, Sample>;
  readonly notes: string[];
}

/** Runs the plan over real sockets. After an interruption it resolves with the workflows that had finished. */
export async function recordLive(plan: Plan, options: LiveOptions): Promise<LiveOutcome> {
  const { settings } = plan;
  const starts = timetable(plan);
  const hopeless = new AbortController();
  const signal = options.signal ? AbortSignal.any([options.signal, hopeless.signal]) : hopeless.signal;
  setMaxListeners(0, signal);
  const recordings = new Map<Start, Recording>();
  const failures: string[] = [];
  const peers = new Set(starts.flatMap(({ workflow }) => workflow.calls.map(({ peer }) => peer)));

  // A client counts half when it starts, since a covered one takes an epoch to finish.
  let steps = 0;
  const step = (): void => options.onProgress(++steps / (2 * starts.length));
  options.onProgress(0);
  const deployment = await deploy(settings, [...peers]);
  const folders = await stockAll(deployment, starts, signal).catch(async (error: unknown) => {
    await deployment.close();
    throw error;
  });
  const run = async (start: Start): Promise<void> => {
    const { profile, group, workflow, startMs } = start;
    try {
      await sleep(startMs, undefined, { signal });
      step();
      const data = folders.get(start) as string;
      const part = { deployment, workflow, profile, data, meddled: group === 'meddled', epochMs: settings.epochMs };
      const recording = await play(part, signal);
      recordings.set(start, recording);
      options.onRecording(profile, group, recording);
    } catch (error) {
      if (signal.aborted) return;
      failures.push(`under ${profile}: ${messageOf(error)}`);
      if (failures.length >= HOPELESS && recordings.size === 0) hopeless.abort();
    }
    step();
  };
  const lateness = watchLateness();
  await Promise.all(starts.map(run));
  const lateMs = lateness();
  await deployment.close();

  const notes: string[] = [];
  if (failures.length > 0) {
    const note = `${failures.length} live workflows failed and are left out. The first, ${failures[0]}`;
    if (recordings.size === 0) throw new TacetError('TESTBED_FAILED', note);
    notes.push(note);
  }
  if (lateMs > OVERLOADED_MS) {
    notes.push(
      `The machine was overloaded: the clients ran ${lateMs} ms late on average. That raises the price, and ` +
        'can stretch work past its epoch, which observers see. Run again on a quiet machine.',
    );
  }
  return { samples: sortOut(plan, recordings), notes };
}

/** Each client's data folder. All tokens are drawn before the run, so that signing them disturbs no timing. */
async function stockAll(
  deployment: LiveDeployment,
  starts: readonly Start[],
  signal: AbortSignal,
): Promise<Map<Start, string>> {
  const folders = new Map<Start, string>();
  const waiting = [...starts];
  const stock = async (): Promise<void> => {
    for (let start = waiting.pop(); start && !signal.aborted; start = waiting.pop()) {
      const count = start.profile === 'direct' ? 0 : start.workflow.calls.length;
      folders.set(start, await deployment.operator.call('stock', count));
    }
  };
  await Promise.all(range(DRAWS_AT_ONCE).map(stock));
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
