import { setImmediate as breathe } from 'node:timers/promises';
import type { Features, Observer, Recording, Sample } from './model.ts';
import { range } from './numbers.ts';
import { opening, trafficObserver } from './observe/features.ts';
import { assignFolds } from './observe/folds.ts';
import { scoreLinking } from './observe/linking.ts';
import { loneQueries, queriesOf, queryFeatures, tiedQueries } from './observe/registry.ts';
import { type Game, isScored, type Score, score, type Unscored } from './observe/score.ts';
import { priceOf } from './price.ts';
import { seededRandom, shuffled } from './random.ts';
import type { Evaluation, QueryReading, RunSettings } from './results.ts';

export const BUILT_IN_OBSERVERS = ['link', 'opening', 'idle or busy', 'relay', 'meddling relay', 'registry'] as const;

const OPENING = 0.2;
const OTHER_FRACTIONS = [0.1, 0.5];

/** Recordings with the answers and folds of one game. */
export interface Contest extends Omit<Game, 'features'> {
  readonly recordings: readonly Recording[];
}

export type Contests = Record<'class' | 'idle or busy' | 'meddled class', Contest>;

export function contestsOf({ busy, idle, meddled }: Sample, seed: number): Contests {
  const contest = (recordings: readonly Recording[], labelOf = (one: Recording) => one.workflow.label): Contest => {
    const subjects = recordings.map((recording) => ({ ...recording.workflow, label: labelOf(recording) }));
    const folds = assignFolds(subjects, seededRandom(seed, 'folds'));
    return { recordings, labels: subjects.map(({ label }) => label), folds };
  };
  return {
    class: contest(busy),
    'idle or busy': contest([...busy, ...idle], ({ workflow }) => (workflow.calls.length > 0 ? 'busy' : 'idle')),
    'meddled class': contest(meddled),
  };
}

const onLink = ({ recordings }: Contest, observer = trafficObserver, fraction = 1): Features[] =>
  recordings.map(({ events }) => observer.features(opening(events, fraction)));
const atRelay = ({ recordings }: Contest): Features[] =>
  recordings.map(({ relay = [] }) => trafficObserver.features(opening(relay)));

export interface Judging {
  readonly settings: RunSettings;
  readonly observers: readonly Observer[];
  /** Only the link, idle or busy, and the custom observers. */
  readonly brief?: boolean;
}

/** Sets every observer that has a view of this sample on it. */
export async function evaluate(sample: Sample, direct: readonly Recording[], judging: Judging): Promise<Evaluation> {
  const { settings, brief } = judging;
  const { seed, trees } = settings;
  const { class: classes, 'idle or busy': activity, 'meddled class': meddled } = contestsOf(sample, seed);
  const relayed = !brief && sample.busy.some(({ relay }) => relay);
  const logs = brief ? [] : sample.busy.map(queriesOf);
  const tied = tiedQueries(logs);
  const queried = logs.flat().length;

  const games = new Map<string, [Contest, () => Features[]]>([['link', [classes, () => onLink(classes)]]]);
  if (!brief) games.set('opening', [classes, () => onLink(classes, trafficObserver, OPENING)]);
  if (sample.idle.length > 0) games.set('idle or busy', [activity, () => onLink(activity)]);
  if (relayed) games.set('relay', [classes, () => atRelay(classes)]);
  if (sample.meddled.length > 0) games.set('meddling relay', [meddled, () => atRelay(meddled)]);
  if (queried > 0) games.set('registry', [classes, () => tied.map(queryFeatures)]);
  for (const observer of judging.observers) games.set(observer.name, [classes, () => onLink(classes, observer)]);

  const play = async (name: string, contest: Contest, features: Features[]): Promise<ReturnType<typeof score>> => {
    await breathe();
    return score({ ...contest, features }, { trees, random: seededRandom(seed, name), family: games.size });
  };
  const scores = new Map<string, ReturnType<typeof score>>();
  for (const [name, [contest, features]] of games) scores.set(name, await play(name, contest, features()));

  const [link, early] = [scores.get('link'), scores.get('opening')];
  const byFraction: (Score & { fraction: number; kappa: number })[] = [];
  if (isScored(link) && isScored(early)) {
    byFraction.push({ fraction: OPENING, ...early }, { fraction: 1, ...link });
    for (const fraction of OTHER_FRACTIONS) {
      const partial = await play('link', classes, onLink(classes, trafficObserver, fraction));
      if (isScored(partial)) byFraction.push({ fraction, ...partial });
    }
  }
  const readQueries = async (): Promise<QueryReading> => {
    const features = loneQueries(logs, seededRandom(seed, 'lone queries')).map(queryFeatures);
    return { read: queried, tied: tied.flat().length, lone: withoutKappa(await play('lone query', classes, features)) };
  };
  const { accuracy = null, low = null, high = null } = isScored(link) ? link : {};
  const linkingRandom = seededRandom(seed, 'linking');
  return {
    accuracy,
    low,
    high,
    kappa: isScored(early) ? early.kappa : null,
    ...priceOf(sample, direct),
    observers: Object.fromEntries([...scores].map(([name, result]) => [name, withoutKappa(result)])),
    byFraction: byFraction.sort((a, b) => a.fraction - b.fraction).map(({ kappa: _, ...point }) => point),
    ...(relayed && { linking: scoreLinking(sample.busy, settings.cell.tickMs, { trees, random: linkingRandom }) }),
    ...(queried > 0 && { queries: await readQueries() }),
    timeline: timelineOf(sample.busy[0]),
  };
}

/** κ is defined on openings, so it is reported for no other observer. */
function withoutKappa(result: ReturnType<typeof score>): Score | Unscored {
  if (!isScored(result)) return result;
  const { kappa: _, ...rest } = result;
  return rest;
}

/** The link observer, on labels that have been dealt out afresh. */
export function scoreShuffled(recordings: readonly Recording[], { seed, trees }: RunSettings): Score | Unscored {
  const random = seededRandom(seed, 'shuffle');
  const labels = shuffled(
    random,
    recordings.map(({ workflow }) => workflow.label),
  );
  // With the labels goes all that tied a client's workflows together, so folds may again be even.
  const folds = assignFolds(
    labels.map((label, i) => ({ label, client: String(i) })),
    random,
  );
  return withoutKappa(score({ features: onLink({ recordings, labels, folds }), labels, folds }, { trees, random }));
}

function timelineOf(recording: Recording | undefined): Evaluation['timeline'] {
  const events = opening(recording?.events ?? []);
  const seconds = range(Math.floor((events.at(-1)?.at ?? 0) / 1000) + 1).map(() => ({ up: 0, down: 0 }));
  for (const { at, direction, size } of events) {
    const second = seconds[Math.floor(at / 1000)];
    if (second) second[direction] += size;
  }
  return seconds;
}
