import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { PROFILE_NAMES, type ProfileName, type Recording, type Sample, type Workflow } from '../model.ts';
import { sum } from '../numbers.ts';
import type { Plan } from '../plan.ts';
import { seededRandom, shuffled } from '../random.ts';
import { play } from './play.ts';
import { startRig } from './rig.ts';

/** Covered clients start at the rate that keeps about this many cells a second in the air, which two cores can carry. */
const CELLS_PER_SECOND = 1200;
const MAX_COVER_STARTS_PER_SECOND = 4;
const OTHER_STARTS_PER_SECOND = 16;
/** The others start this share of an epoch after the last covered client, when most covered work is done. */
const PAUSE_EPOCHS = 0.25;
/** So many failures, with no success, mean that nothing works. */
const HOPELESS = 10;

interface Entry {
  readonly profile: ProfileName;
  readonly group: keyof Sample;
  readonly workflow: Workflow;
}

export interface LiveOptions {
  readonly signal?: AbortSignal | undefined;
  onProgress?(done: number): void;
  onRecording?(profile: ProfileName, group: keyof Sample, recording: Recording): void;
}

/**
 * When each client starts, in milliseconds. The order is drawn at random and the instants depend on nothing but the
 * order, so whatever the run's own load does to timing falls on every class alike, and on idle clients too.
 */
export function timetable({ settings, profiles }: Plan): (Entry & { startMs: number })[] {
  const random = seededRandom(settings.seed, 'timetable');
  const entries = PROFILE_NAMES.flatMap((profile) =>
    (['busy', 'idle', 'meddled'] as const).flatMap((group) =>
      profiles[profile][group].map((workflow) => ({ profile, group, workflow })),
    ),
  );
  const spread = (own: Entry[], from: number, perSecond: number): (Entry & { startMs: number })[] =>
    shuffled(random, own).map((entry, i) => ({ ...entry, startMs: from + (1000 * (i + random())) / perSecond }));
  const rate = Math.min(MAX_COVER_STARTS_PER_SECOND, (CELLS_PER_SECOND * settings.cell.tickMs) / settings.epochMs);
  const covered = spread(
    entries.filter(({ profile }) => profile === 'cover'),
    0,
    rate,
  );
  const from = (covered.at(-1)?.startMs ?? 0) + PAUSE_EPOCHS * settings.epochMs;
  return [
    ...covered,
    ...spread(
      entries.filter(({ profile }) => profile !== 'cover'),
      from,
      OTHER_STARTS_PER_SECOND,
    ),
  ];
}

/** Runs the plan over real sockets. After an interruption it resolves with the workflows that had finished. */
export async function recordLive(
  plan: Plan,
  options: LiveOptions = {},
): Promise<{ samples: Record<ProfileName, Sample>; notes: string[] }> {
  const { settings } = plan;
  const entries = timetable(plan);
  const hopeless = new AbortController();
  const signal = options.signal ? AbortSignal.any([options.signal, hopeless.signal]) : hopeless.signal;
  setMaxListeners(0, signal);
  const recordings = new Map<Entry, Recording>();
  const failures: string[] = [];

  options.onProgress?.(0);
  const rig = await startRig(settings, [
    ...new Set(entries.flatMap(({ workflow }) => workflow.calls.map(({ peer }) => peer))),
  ]);
  try {
    await rig.operator.call(
      'stock',
      sum(entries.map(({ profile, workflow }) => (profile === 'direct' ? 0 : workflow.calls.length))),
    );
    const start = performance.now();
    const plannedMs =
      Math.max(...PROFILE_NAMES.map((name) => entries.findLast(({ profile }) => profile === name)?.startMs ?? 0)) +
      settings.epochMs / 2;
    const progress = setInterval(
      () => options.onProgress?.(Math.min(0.99, (performance.now() - start) / plannedMs)),
      500,
    );
    await Promise.all(
      entries.map(async (entry) => {
        const { profile, group, workflow, startMs } = entry;
        try {
          await sleep(startMs, undefined, { signal });
          const part = { rig, workflow, profile, meddled: group === 'meddled', epochMs: settings.epochMs };
          const recording = await play(part, signal);
          recordings.set(entry, recording);
          options.onRecording?.(profile, group, recording);
        } catch (error) {
          if (signal.aborted) return;
          failures.push(`${profile}: ${messageOf(error)}`);
          if (failures.length >= HOPELESS && recordings.size === 0) hopeless.abort();
        }
      }),
    );
    clearInterval(progress);
  } finally {
    await rig.close();
  }
  options.onProgress?.(1);
  if (failures.length > 0 && recordings.size === 0) {
    throw new TacetError('TESTBED_FAILED', `No live workflow got through. The first, under ${failures[0]}`);
  }

  const recorded = (profile: ProfileName, group: keyof Sample): Recording[] => {
    const own = entries.filter((entry) => entry.profile === profile && entry.group === group);
    const byWorkflow = new Map(own.map((entry) => [entry.workflow, recordings.get(entry)]));
    return plan.profiles[profile][group].flatMap((workflow) => byWorkflow.get(workflow) ?? []);
  };
  const samples = Object.fromEntries(
    PROFILE_NAMES.map((name) => [
      name,
      { busy: recorded(name, 'busy'), idle: recorded(name, 'idle'), meddled: recorded(name, 'meddled') },
    ]),
  ) as Record<ProfileName, Sample>;
  const notes =
    failures.length > 0
      ? [
          `${failures.length} of ${entries.length} live workflows failed and are left out. The first, under ${failures[0]}`,
        ]
      : [];
  return { samples, notes };
}
