import { PROFILE_NAMES, type ProfileName, type Sample, type Workflow } from '../model.ts';
import type { Plan } from '../plan.ts';
import { seededRandom, shuffled } from '../random.ts';

/** Covered clients start at the rate that keeps about this many cells a second in the air, which two cores can carry. */
const CELLS_PER_SECOND = 1200;
const MAX_COVER_STARTS_PER_SECOND = 4;
const OTHER_STARTS_PER_SECOND = 16;
/** The others start this share of an epoch after the last covered client, when most covered work is done. */
const PAUSE_EPOCHS = 0.25;

export interface Start {
  readonly profile: ProfileName;
  readonly group: keyof Sample;
  readonly workflow: Workflow;
  readonly startMs: number;
}

/**
 * When each client starts, in milliseconds. The order is drawn at random and the instants depend on nothing but the
 * order, so whatever the run's own load does to timing falls on every class alike, and on idle clients too.
 */
export function timetable({ settings, profiles }: Plan): Start[] {
  const random = seededRandom(settings.seed, 'timetable');
  const entries = PROFILE_NAMES.flatMap((profile) =>
    (['busy', 'idle', 'meddled'] as const).flatMap((group) =>
      profiles[profile][group].map((workflow) => ({ profile, group, workflow })),
    ),
  );
  const spread = (own: Omit<Start, 'startMs'>[], from: number, perSecond: number): Start[] =>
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
