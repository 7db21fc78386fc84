import { setImmediate as breathe } from 'node:timers/promises';
import type { Features, Observer, Recording, Sample } from './model.ts';
import { range } from './numbers.ts';
import { opening, trafficObserver } from './observe/features.ts';
import { assignFolds } from './observe/folds.ts';
import { scoreLinking } from './observe/linking.ts';
import { queriesOf, queryFeatures, tiedQueries } from './observe/registry.ts';
import { type FullScore, type Game, isScored, type Score, scoreFully, type Unscored } from './observe/score.ts';
import { sequenceFeatures, trainRidge } from './observe/sequence.ts';
import { detectable } from './observe/statistics.ts';
import { priceOf } from './price.ts';
import { seededRandom, shuffled } from './random.ts';
import type { Evaluation, QueryReading, RunSettings } from './results.ts';

export const BUILT_IN_OBSERVERS = ['link', 'sequence', 'opening', 'idle or busy', 'relay', 'meddling relay'] as const;

const OPENING = 0.2;
const OTHER_FRACTIONS = [0.1, 0.5];

/** Recordings with the answers and folds of one game. */
interface Contest extends Omit<Game, 'features'> {
  readonly recordings: readonly Recording[];
}

export type Contests = Record<'class' | 'idle or busy' | 'meddled class', Contest>;

export function contestsOf({ busy, idle, meddled }: Sample, seed: number): Contests {
  const contest = (recordings: readonly Recording[], labelOf = (one: Recording) => one.workflow.label): Contest => {
    const subjects = recordings.map((recording) => ({ ...recording.workflow, label: labelOf(recording) }));
    const folds = assignFolds(subjects, seededRandom(seed, 'folds'));
    const seeds = new Set(subjects.map((subject) => subject.seed)).size;
    const cohorts = recordings.map(({ workflow, ownThread }) => [
      ...(seeds > 1 ? [`seed ${workflow.seed}`] : []),
      ...(ownThread ? ['with a thread of its own'] : []),
    ]);
    return { recordings, labels: subjects.map(({ label }) => label), folds, cohorts };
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

/**
 * The chance of a false alarm is shared out beforehand: half to the link observer, whose figure is the headline, and
 * half among the others. So all of a profile's intervals hold at once.
 */
export const LINK_FAMILY = 2;

/** Sets every observer that has a view of this sample on it. */
export async function evaluate(sample: Sample, direct: readonly Recording[], judging: Judging): Promise<Evaluation> {
  const { settings, brief } = judging;
  const { seed, trees } = settings;
  const { class: classes, 'idle or busy': activity, 'meddled class': meddled } = contestsOf(sample, seed);
  const relayed = !brief && sample.busy.some(({ relay }) => relay);
  const inOrder = (): Features[] =>
    sequenceFeatures(
      sample.busy.map(({ events }) => events),
      seededRandom(seed, 'filters'),
    );

  const games = new Map<string, [Contest, () => Features[]]>([['link', [classes, () => onLink(classes)]]]);
  if (!brief) games.set('sequence', [classes, inOrder]);
  if (!brief) games.set('opening', [classes, () => onLink(classes, trafficObserver, OPENING)]);
  if (sample.idle.length > 0) games.set('idle or busy', [activity, () => onLink(activity)]);
  if (relayed) games.set('relay', [classes, () => atRelay(classes)]);
  if (sample.meddled.length > 0) games.set('meddling relay', [meddled, () => atRelay(meddled)]);
  for (const observer of judging.observers) games.set(observer.name, [classes, () => onLink(classes, observer)]);

  const play = async (name: string, contest: Contest, features: Features[]): Promise<FullScore | Unscored> => {
    await breathe();
    const family = LINK_FAMILY * (name === 'link' ? 1 : Math.max(1, games.size - 1));
    const scoring = { trees, random: seededRandom(seed, name), family };
    return scoreFully({ ...contest, features }, name === 'sequence' ? { ...scoring, train: trainRidge } : scoring);
  };
  const scores = new Map<string, FullScore | Unscored>();
  for (const [name, [contest, features]] of games) scores.set(name, await play(name, contest, features()));

  const [link, early] = [scores.get('link'), scores.get('opening')];
  const byFraction: Evaluation['byFraction'][number][] = [];
  if (isScored(link) && isScored(early)) {
    byFraction.push({ fraction: OPENING, ...plain(early) }, { fraction: 1, ...plain(link) });
    for (const fraction of OTHER_FRACTIONS) {
      const partial = await play('link', classes, onLink(classes, trafficObserver, fraction));
      if (isScored(partial)) byFraction.push({ fraction, ...plain(partial) });
    }
  }
  const logs = brief ? [] : sample.busy.map(queriesOf);
  const readQueries = async (): Promise<QueryReading> => {
    const random = seededRandom(seed, 'lone queries');
    const lone = await play(
      'lone query',
      classes,
      logs.map((queries) => queryFeatures(queries, random)),
    );
    return {
      read: logs.flat().length,
      tied: tiedQueries(logs).flat().length,
      lone: isScored(lone) ? plain(lone) : lone,
    };
  };
  const { accuracy = null, low = null, high = null } = isScored(link) ? link : {};
  const linkingRandom = seededRandom(seed, 'linking');
  const breakdowns = [...scores].flatMap(([name, result]) =>
    isScored(result) && (name === 'link' || result.low > result.chance) ? [[name, result.breakdown] as const] : [],
  );
  return {
    accuracy,
    low,
    high,
    kappa: isScored(early) ? early.kappa : null,
    detectable: isScored(link) ? detectable(link.chance, link.trials, LINK_FAMILY) : null,
    ...priceOf(sample, direct),
    observers: Object.fromEntries(
      [...scores].map(([name, result]) => [name, isScored(result) ? plain(result) : result]),
    ),
    breakdowns: Object.fromEntries(breakdowns),
    causes: [],
    byFraction: byFraction.sort((a, b) => a.fraction - b.fraction),
    ...(relayed && { linking: scoreLinking(sample.busy, settings.cell.tickMs, { trees, random: linkingRandom }) }),
    ...(logs.some(({ length }) => length > 0) && { queries: await readQueries() }),
    timeline: timelineOf(sample.busy[0]),
  };
}

/** κ is defined on openings, so it is reported for no other observer. */
function plain({ kappa: _kappa, breakdown: _breakdown, trials: _trials, ...rest }: FullScore): Score {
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
  const result = scoreFully({ features: onLink({ recordings, labels, folds }), labels, folds }, { trees, random });
  return isScored(result) ? plain(result) : result;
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
