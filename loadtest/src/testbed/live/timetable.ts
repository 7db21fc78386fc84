import { GROUPS, PROFILE_NAMES, type ProfileName, type Sample, type Workflow } from '../model.ts';
import type { Plan } from '../plan.ts';
import { seededRandom, shuffled } from '../random.ts';

/** Covered clients start at the rate that keeps this many cells a second in the air, which leaves two cores headroom. */
const CELLS_PER_SECOND = 600;
const MAX_STARTS_PER_SECOND = { cover: 4, others: 8 };

export interface Start {
  readonly profile: ProfileName;
  readonly group: keyof Sample;
  readonly workflow: Workflow;
  readonly startMs: number;
}

/**
 * When each client starts, in milliseconds. The order is picked at random and the instants depend on nothing but the
 * order, so whatever the run's own load does to timing falls on every class alike, and on idle clients too.
 */
export function timetable({ settings, profiles }: Plan): Start[] {
  const random = seededRandom(settings.seed, 'timetable');
  const entries = PROFILE_NAMES.flatMap((profile) =>
    GROUPS.flatMap((group) => profiles[profile][group].map((workflow) => ({ profile, group, workflow }))),
  );
  const spread = (own: Omit<Start, 'startMs'>[], perSecond: number): Start[] =>
    shuffled(random, own).map((entry, i) => ({ ...entry, startMs: (1000 * (i + random())) / perSecond }));
  const covered = entries.filter(({ profile }) => profile === 'cover');
  const others = entries.filter(({ profile }) => profile !== 'cover');
  const rate = Math.min(MAX_STARTS_PER_SECOND.cover, (CELLS_PER_SECOND * settings.cell.tickMs) / settings.epochMs);
  // The others start throughout, so that all profiles are priced under the same load, and end with the last epoch.
  const seconds = covered.length / rate + settings.epochMs / 2000;
  return [...spread(covered, rate), ...spread(others, Math.min(MAX_STARTS_PER_SECOND.others, others.length / seconds))];
}
