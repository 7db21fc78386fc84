/** Why an observer wins, and why one that loses may prove nothing. */
import { formatDuration } from '@tacet/runtime/settings';
import { RUN_CHUNK_BYTES } from '@tacet/shared/call';
import type { ProfileName, Recording } from './model.ts';
import { groupBy, mean } from './numbers.ts';
import { CONSTANT, isScored, type Score, type Unscored } from './observe/score.ts';
import { aboveChance, type Evaluation, type LeakCause, type Results, type RunSettings } from './results.ts';

export const percent = (share: number): string =>
  share > 0 && share < 0.005 ? 'under 1%' : `${Math.round(100 * share)}%`;

/** From the lane's first cell, from which its epochs count, to the last reply. */
const neededMs = ({ events, workStart, workEnd }: Recording): number => workEnd - (events[0]?.at ?? workStart);

/** The share of workflows that need more than one epoch. */
export function outlasting(recordings: readonly Recording[], epochMs: number): number {
  return mean(recordings.map((recording) => Number(neededMs(recording) > epochMs)));
}

const UNSHAPED: Partial<Record<ProfileName, LeakCause>> = {
  direct: {
    cause: 'Each connection names its agent, and every message shows its size and time.',
    remedy: 'Call through tacet under cover.',
  },
  bare: {
    cause: 'The relay hides the agent, but every message shows its size and time.',
    remedy: 'Use the profile cover.',
  },
};

/** Of the leaks that `observers` found in these recordings. With no leak there is none. */
export function causesOf(
  profile: ProfileName,
  recordings: readonly Recording[],
  observers: Evaluation['observers'],
  { epochMs, cell }: RunSettings,
): LeakCause[] {
  const winners = aboveChance(observers);
  if (winners.length === 0) return [];
  if (UNSHAPED[profile]) return [UNSHAPED[profile]];
  const causes: LeakCause[] = [];
  const sleeps = profile === 'interactive' && winners.includes('idle or busy');
  if (sleeps) {
    causes.push({
      cause: 'The lane sleeps when there is no call, so waking shows that there is one.',
      remedy: 'Use the profile cover.',
    });
    if (winners.length === 1) return causes;
  }
  const outlast = spread(recordings, (own) => outlasting(own, epochMs));
  if (outlast) {
    const longest = recordings.reduce((most, recording) => Math.max(most, neededMs(recording)), 0);
    const enough = formatDuration(epochMs * Math.ceil(longest / epochMs));
    causes.push({
      cause: `${outlast.all} of workflows outlast the epoch of ${formatDuration(epochMs)}${outlast.range}, and the number of epochs shows.`,
      remedy: `A lane that lasts ${enough} holds them all. Try --epoch ${enough} here. In a client, use cover with --stay-for ${enough}.`,
    });
  }
  // A posted cell is counted with its head, and a run's request is at least a chunk.
  const isRun = ({ direction, size }: Recording['events'][number]): boolean =>
    direction === 'up' && size >= Math.max(RUN_CHUNK_BYTES, 2 * cell.up);
  const runs = spread(recordings, (own) => mean(own.map(({ relay = [] }) => Number(relay.some(isRun)))));
  if (runs) {
    causes.push({
      cause: `${runs.all} of workflows move a large transfer in runs${runs.range}, which show its time and rough size.`,
      remedy: 'Keep transfers in the lane with --bulk lane.',
    });
  }
  if (causes.length > Number(sleeps)) return causes;
  const remedy = 'Repeat the run with another seed, on a quiet machine. If it stays, it is a fault in tacet.';
  return [...causes, { cause: 'No setting explains the guesses that beat chance.', remedy }];
}

/** A share over all the workflows, and how far the classes differ in it. Nothing if it is 0. */
function spread(
  recordings: readonly Recording[],
  shareOf: (own: readonly Recording[]) => number,
): { all: string; range: string } | undefined {
  const all = shareOf(recordings);
  const classes = [...groupBy(recordings, ({ workflow }) => workflow.label)]
    .map(([label, own]) => ({ label, share: shareOf(own) }))
    .sort((a, b) => a.share - b.share);
  const [least, most] = [classes[0], classes.at(-1)].map((one) => `${percent(one?.share ?? 0)} of “${one?.label}”`);
  const differ = classes[0]?.share !== classes.at(-1)?.share;
  return all > 0 ? { all: percent(all), range: differ ? ` (from ${least} to ${most})` : '' } : undefined;
}

/** A shaper that makes all traffic alike has beaten an observer that reads direct calls. One that sends nothing has not. */
function cleared<E extends Evaluation>(shaper: E, direct: Evaluation | undefined): E {
  const working = direct && shaper.bytes > 0 ? aboveChance(direct.observers) : [];
  const observers = Object.entries(shaper.observers).map(([name, score]) => {
    // “idle or busy” has the link observer's features, and does not play on direct calls.
    const works = working.includes(name === 'idle or busy' ? 'link' : name);
    if (!works || !isScored(score) || score.broken !== CONSTANT) return [name, score];
    const { broken: _, ...sound } = score;
    return [name, sound];
  });
  return { ...shaper, observers: Object.fromEntries(observers) };
}

/** Marks each score at chance whose observer also fails on unprotected traffic. `direct` has no relay, so there `bare` stands in. */
export function markBroken({ profiles, simulated, shapers, frontier }: Results): void {
  const isBlind = (score: Score | Unscored | undefined): score is Score => isScored(score) && score.low <= score.chance;
  const marked = (score: Score | Unscored, profile: ProfileName, reference?: Score | Unscored): Score | Unscored => {
    const broken = `It cannot tell the classes apart even under ${profile}. Either it is blind, or the classes are alike or too few.`;
    return isBlind(score) && !score.broken && isBlind(reference) ? { ...score, broken } : score;
  };
  const checked = <E extends Evaluation>(evaluation: E): E => {
    const observers = Object.entries(evaluation.observers).map(([name, score]) => {
      const [profile, reference] =
        name === 'relay' || name === 'meddling relay' ? (['bare', 'relay'] as const) : (['direct', name] as const);
      return [name, marked(score, profile, profiles[profile]?.observers[reference])];
    });
    return { ...evaluation, observers: Object.fromEntries(observers) };
  };
  for (const [name, evaluation] of Object.entries(profiles)) profiles[name as ProfileName] = checked(evaluation);
  shapers.splice(0, shapers.length, ...shapers.map((shaper) => checked(cleared(shaper, profiles.direct))));
  const direct = (simulated.direct ?? profiles.direct)?.observers.link;
  for (const [index, point] of frontier.entries())
    frontier[index] = { ...point, link: marked(point.link, 'direct', direct) };
}
