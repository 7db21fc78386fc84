import { TacetError } from '@tacet/shared/errors';
import type { Features } from '../model.ts';
import { groupBy, mean, sum } from '../numbers.ts';
import type { Random } from '../random.ts';
import { trainForest } from './forest.ts';
import { CROSS_VALIDATION_INFLATION, captureRatio, credit, type Interval, interval } from './statistics.ts';

const MIN_PER_CLASS = 5;
export const MIN_WORKFLOWS = 40;
const MAX_FEATURES = 2000;

export interface Score extends Interval {
  /** The mean of the classes' recalls, so that a blind guess scores `chance` even when classes differ in size. */
  readonly accuracy: number;
  readonly chance: number;
  readonly workflows: number;
}

/** In place of a score that would mean nothing. */
export interface Unscored {
  readonly unscored: string;
}

export interface Game {
  readonly features: readonly Features[];
  readonly labels: readonly string[];
  readonly folds: readonly number[];
}

export interface Scoring {
  readonly trees: number;
  readonly random: Random;
  /** How many intervals have to hold together. */
  readonly family?: number;
}

export function isScored<S extends object>(result: S | Unscored | undefined): result is S {
  return result !== undefined && !('unscored' in result);
}

/** Why these workflows cannot give a meaningful interval, if they cannot. */
function shortfall({ labels, folds }: Omit<Game, 'features'>): string | undefined {
  const classes = [...groupBy(labels.keys(), (i) => labels[i])];
  if (labels.length < MIN_WORKFLOWS) return `Too few workflows: ${labels.length}, where ${MIN_WORKFLOWS} are needed.`;
  if (classes.length < 2) return 'All the workflows have one label, so there is nothing to tell apart.';
  for (const [label, rows] of classes) {
    const name = JSON.stringify(label);
    if (rows.length < MIN_PER_CLASS) {
      return `Too few workflows labelled ${name}: ${rows.length}, where ${MIN_PER_CLASS} are needed.`;
    }
    if (new Set(rows.map((i) => folds[i])).size < 2) {
      return `The workflows labelled ${name} all share a client or run, so none can be held out. Add other clients.`;
    }
  }
  return undefined;
}

/** One column for each feature name; of too many, the commonest are kept. */
export function toMatrix(features: readonly Features[]): Float64Array[] {
  const uses = new Map<string, number>();
  for (const row of features) {
    for (const [name, value] of Object.entries(row)) {
      if (!Number.isFinite(value)) {
        throw new TacetError('PLUGIN_INVALID', `An observer's feature ${JSON.stringify(name)} is not a finite number.`);
      }
      uses.set(name, (uses.get(name) ?? 0) + 1);
    }
  }
  const kept = [...uses].sort((a, b) => b[1] - a[1]).slice(0, MAX_FEATURES);
  const columns = new Map(kept.map(([name], column) => [name, column]));
  return features.map((row) => {
    const values = new Float64Array(columns.size);
    for (const name of Object.keys(row)) {
      const column = columns.get(name);
      if (column !== undefined) values[column] = row[name] as number;
    }
    return values;
  });
}

/** Cross-validates a forest: each workflow is judged by one that saw no other of its fold. */
export function score(game: Game, { trees, random, family }: Scoring): (Score & { kappa: number }) | Unscored {
  const unscored = shortfall(game);
  if (unscored) return { unscored };
  const names = [...new Set(game.labels)];
  const labels = game.labels.map((label) => names.indexOf(label));
  const rows = toMatrix(game.features);
  const votes: Float64Array[] = [];
  for (const [fold, held] of groupBy(rows.keys(), (i) => game.folds[i])) {
    const inTraining = (_: unknown, i: number): boolean => game.folds[i] !== fold;
    const forest = trainForest(rows.filter(inTraining), labels.filter(inTraining), {
      classes: names.length,
      trees,
      random,
    });
    for (const i of held) votes[i] = forest(rows[i] as Float64Array);
  }
  const classes = [...groupBy(labels.keys(), (i) => labels[i] as number)];
  const accuracy = mean(classes.map(([label, own]) => mean(own.map((i) => credit(votes[i] as Float64Array, label)))));
  const trials = classes.length ** 2 / sum(classes.map(([, own]) => 1 / own.length)) / CROSS_VALIDATION_INFLATION;
  return {
    accuracy,
    ...interval(accuracy, trials, family),
    chance: 1 / names.length,
    workflows: labels.length,
    kappa: captureRatio(votes, labels),
  };
}
