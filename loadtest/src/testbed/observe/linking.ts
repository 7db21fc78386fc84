/**
 * The linking gateway. It holds one call, and the next call of each of N clients that are all in mid-workflow,
 * and says which of those came from the same client. It has content and times to go on, and no identifier.
 */
import type { Features, Recording, SeenCall } from '../model.ts';
import { mean, range } from '../numbers.ts';
import { below, pick, type Random } from '../random.ts';
import { assignFolds } from './folds.ts';
import { trainForest } from './forest.ts';
import { MIN_WORKFLOWS, type Score, type Scoring, toMatrix, type Unscored } from './score.ts';
import { credit, interval } from './statistics.ts';

export const CROWDS = [2, 10, 100] as const;
const MAX_WORKFLOWS = 400;
/** Each workflow gives 30 rows to train on, so a larger forest would take most of a run's time for scoring. */
const MAX_TREES = 60;
const TRAINING_ANCHORS = 6;
const TRAINING_STRANGERS = 4;

export interface LinkingScore extends Score {
  readonly clients: number;
}

type Log = readonly SeenCall[];

function pairFeatures(first: SeenCall, second: SeenCall, tickMs: number): Features {
  return {
    'start to start': second.at - first.at,
    'end to start': second.at - first.endAt,
    'slot phase': (second.at - first.at) % tickMs,
    'same peer': Number(first.peer === second.peer),
    'first size': first.size,
    'second size': second.size,
    'first duration': first.endAt - first.at,
    'second duration': second.endAt - second.at,
    'first is a query': Number(first.capability !== undefined),
    'second is a query': Number(second.capability !== undefined),
    [`first ${first.capability ?? first.peer}`]: 1,
    [`second ${second.capability ?? second.peer}`]: 1,
  };
}

/** The next call of another client, whose workflow is moved by whole slots to be under way at `now`. */
function strangersCall(log: Log, now: number, tickMs: number, random: Random): SeenCall {
  const [first, last] = [log[0] as SeenCall, log.at(-1) as SeenCall];
  const moment = first.at + random() * (last.at - first.at);
  const shift = Math.ceil((now - moment) / tickMs) * tickMs;
  const next = log.find(({ at }) => at + shift > now) ?? last;
  return { ...next, at: next.at + shift, endAt: next.endAt + shift };
}

/** One round's pairs. The true one is first. */
function round(own: Log, logs: readonly Log[], clients: number, tickMs: number, random: Random): Features[] {
  const index = below(random, own.length - 1);
  const anchor = own[index] as SeenCall;
  const others = logs.filter((log) => log !== own);
  const strangers = range(clients - 1).map(() => strangersCall(pick(random, others), anchor.at, tickMs, random));
  return [own[index + 1] as SeenCall, ...strangers].map((call) => pairFeatures(anchor, call, tickMs));
}

/** Trains on half of the clients and plays one round for each workflow of the other half, then the other way about. */
export function scoreLinking(
  recordings: readonly Recording[],
  tickMs: number,
  scoring: Scoring,
): LinkingScore[] | Unscored {
  const { random } = scoring;
  const trees = Math.min(MAX_TREES, scoring.trees);
  const usable = recordings.filter(({ calls = [] }) => calls.length > 1).slice(0, MAX_WORKFLOWS);
  const folds = assignFolds(
    usable.map(({ workflow }) => workflow),
    random,
    2,
  );
  // Calls that overlap can arrive out of turn. A true next call from the past would stand out among the strangers'.
  const logs = usable.map(({ calls = [] }) => calls.toSorted((a, b) => a.at - b.at));
  const halves = [0, 1].map((half) => logs.filter((_, i) => folds[i] === half));
  if (usable.length < MIN_WORKFLOWS || halves.some((half) => half.length < 2)) {
    return { unscored: `Linking needs ${MIN_WORKFLOWS} workflows of two calls or more, from several clients.` };
  }
  const credits = CROWDS.map((): number[] => []);
  for (const [half, test] of halves.entries()) {
    const training = halves[1 - half] as Log[];
    const lessons = training.flatMap((own) =>
      range(TRAINING_ANCHORS).flatMap(() => round(own, training, 1 + TRAINING_STRANGERS, tickMs, random)),
    );
    const largest = Math.max(...CROWDS);
    const rows = toMatrix([...lessons, ...test.flatMap((own) => round(own, test, largest, tickMs, random))]);
    const labels = lessons.map((_, i) => Number(i % (1 + TRAINING_STRANGERS) === 0));
    const forest = trainForest(rows.slice(0, lessons.length), labels, { classes: 2, trees, random });
    for (let at = lessons.length; at < rows.length; at += largest) {
      const votes = rows.slice(at, at + largest).map((row) => forest(row)[1] as number);
      for (const [i, clients] of CROWDS.entries()) credits[i]?.push(credit(votes.slice(0, clients), 0));
    }
  }
  return CROWDS.map((clients, i) => {
    const accuracy = mean(credits[i] as number[]);
    return { clients, accuracy, ...interval(accuracy, usable.length), chance: 1 / clients, workflows: usable.length };
  });
}
