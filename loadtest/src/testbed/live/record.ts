import { setMaxListeners } from 'node:events';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { PROFILE_NAMES, type ProfileName, type Recording, type Sample } from '../model.ts';
import { sum } from '../numbers.ts';
import type { Plan } from '../plan.ts';
import { play } from './play.ts';
import { startRig } from './rig.ts';
import { type Start, timetable } from './timetable.ts';

/** So many failures, with no success, mean that nothing works. */
const HOPELESS = 10;
/** If the clients' thread keeps an event waiting this long on average, the run measures the machine more than the product. */
const OVERLOADED_MS = 15;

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
  const tokens = sum(starts.map(({ profile, workflow }) => (profile === 'direct' ? 0 : workflow.calls.length)));

  // A client counts half when it starts, since a covered one takes an epoch to finish.
  let steps = 0;
  const step = (): void => options.onProgress(++steps / (2 * starts.length));
  options.onProgress(0);
  const rig = await startRig(settings, [...peers], tokens);
  const run = async (start: Start): Promise<void> => {
    const { profile, group, workflow, startMs } = start;
    try {
      await sleep(startMs, undefined, { signal });
      step();
      const part = { rig, workflow, profile, meddled: group === 'meddled', epochMs: settings.epochMs };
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
  const lateness = monitorEventLoopDelay({ resolution: 5 });
  lateness.enable();
  await Promise.all(starts.map(run));
  lateness.disable();
  await rig.close();

  const notes: string[] = [];
  if (failures.length > 0) {
    const note = `${failures.length} live workflows failed and are left out. The first, ${failures[0]}`;
    if (recordings.size === 0) throw new TacetError('TESTBED_FAILED', note);
    notes.push(note);
  }
  // An event is the likelier to fall in a stall the longer that is, and then waits half of it.
  const lateMs = Math.round((lateness.mean + lateness.stddev ** 2 / lateness.mean) / 2e6);
  if (lateMs > OVERLOADED_MS) {
    notes.push(
      `The machine was overloaded: the clients ran ${lateMs} ms late on average. That raises the price, and ` +
        'can stretch work past its epoch, which observers see. Run again on a quiet machine.',
    );
  }
  return { samples: sortOut(plan, recordings), notes };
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
