import { TacetError } from '@tacet/shared/errors';
import type { Features } from '../model.ts';
import { groupBy, mean, range, sum } from '../numbers.ts';
import type { Random } from '../random.ts';
import { trainForest } from './forest.ts';
import { type ConfidenceInterval, CROSS_VALIDATION_INFLATION, captureRatio, interval } from './statistics.ts';

export const MIN_PER_CLASS = 5;
export const MIN_WORKFLOWS = 40;
const MAX_FEATURES = 2000;
const FEATURES_SHOWN = 6;
export const CONSTANT = 'Its features are the same for every workflow, so it measured nothing.';

export interface Score extends ConfidenceInterval {
  /** The mean of the classes' recalls, so that a blind guess scores `chance` even when classes differ in size. */
  readonly accuracy: number;
  readonly chance: number;
  readonly workflows: number;
  /** Why the score is no evidence of privacy, if it is none. */
  readonly broken?: string;
}

/** A score, taken apart. */
export interface Breakdown {
  /** In the order of the rows and columns of `confusion`. */
  readonly classes: readonly (Score & { readonly label: string })[];
  /** For each true class, how many workflows were taken for each class. Ties are split. */
  readonly confusion: readonly (readonly number[])[];
  /** Those on which the forest leaned most, with their share of its gain in purity. */
  readonly features: readonly { readonly name: string; readonly share: number }[];
  /** The same guesses, counted over some of the workflows: those of one seed, or with a thread of their own. */
  readonly cohorts: readonly (Score & { readonly name: string })[];
}

export interface FullScore extends Score {
  readonly kappa: number;
  /** As many independent guesses as the score is worth. */
  readonly trials: number;
  readonly breakdown: Breakdown;
}

/** Learns from rows and their labels, and returns what gives a new row a vote for each class. */
export type Classifier = typeof trainForest;

/** In place of a score that would mean nothing. */
export interface Unscored {
  readonly unscored: string;
}

export interface Game {
  readonly features: readonly Features[];
  readonly labels: readonly string[];
  readonly folds: readonly number[];
  /** For each workflow, the names of the cohorts that it is in. */
  readonly cohorts?: readonly (readonly string[])[];
}

export interface Scoring {
  readonly trees: number;
  readonly random: Random;
  /** How many intervals have to hold together. */
  readonly family?: number;
  /** The forest unless set. */
  readonly train?: Classifier;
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

/** The features' names. If there are too many, the commonest are kept. */
function namesOf(features: readonly Features[]): string[] {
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
  return kept.map(([name]) => name);
}

/** One column for each name. */
export function toMatrix(features: readonly Features[], names = namesOf(features)): Float64Array[] {
  const columns = new Map(names.map((name, column) => [name, column]));
  return features.map((row) => {
    const values = new Float64Array(columns.size);
    for (const name of Object.keys(row)) {
      const column = columns.get(name);
      if (column !== undefined) values[column] = row[name] as number;
    }
    return values;
  });
}

/** Cross-validates a classifier: each workflow is judged by one that saw no other of its fold. */
export function scoreFully(game: Game, scoring: Scoring): FullScore | Unscored {
  const { trees, random, family, train = trainForest } = scoring;
  const unscored = shortfall(game);
  if (unscored) return { unscored };
  const names = [...new Set(game.labels)].sort((a, b) => a.localeCompare(b, 'en', { numeric: true }));
  const labels = game.labels.map((label) => names.indexOf(label));
  const columns = namesOf(game.features);
  const rows = toMatrix(game.features, columns);
  const importance = new Float64Array(columns.length);
  const votes: Float64Array[] = [];
  for (const [fold, held] of groupBy(rows.keys(), (i) => game.folds[i])) {
    const inTraining = (_: unknown, i: number): boolean => game.folds[i] !== fold;
    const options = { classes: names.length, trees, random, importance };
    const vote = train(rows.filter(inTraining), labels.filter(inTraining), options);
    for (const i of held) votes[i] = vote(rows[i] as Float64Array);
  }

  const guesses = votes.map(shares);
  const classesOf = (some: readonly number[]): [number, number[]][] => [...groupBy(some, (i) => labels[i] as number)];
  const over = (some: readonly number[], together = 1): Score => {
    const classes = classesOf(some);
    const accuracy = mean(classes.map(([label, own]) => mean(own.map((i) => guesses[i]?.[label] as number))));
    const trials = trialsOf(classes.map(([, own]) => own));
    return { accuracy, ...interval(accuracy, trials, together), chance: 1 / names.length, workflows: some.length };
  };
  const everyone = range(labels.length);
  const byClass = names.map((_, label) => everyone.filter((i) => labels[i] === label));
  const gain = sum(importance);
  const features = columns.map((name, i) => ({ name, share: (importance[i] as number) / gain }));
  const breakdown: Breakdown = {
    classes: byClass.map((own, label) => ({ label: names[label] as string, ...over(own) })),
    confusion: byClass.map((own) => names.map((_, label) => sum(own.map((i) => guesses[i]?.[label] as number)))),
    features: features
      .filter(({ share }) => share > 0)
      .sort((a, b) => b.share - a.share)
      .slice(0, FEATURES_SHOWN),
    cohorts: [...new Set(game.cohorts?.flat())].sort().map((name) => ({
      name,
      ...over(everyone.filter((i) => game.cohorts?.[i]?.includes(name))),
    })),
  };
  const varies = rows.some((row) => row.some((value, column) => value !== rows[0]?.[column]));
  return {
    ...over(everyone, family),
    ...(!varies && { broken: CONSTANT }),
    kappa: captureRatio(votes, labels),
    trials: trialsOf(byClass),
    breakdown,
  };
}

function trialsOf(classes: readonly (readonly number[])[]): number {
  return classes.length ** 2 / sum(classes.map((own) => 1 / own.length)) / CROSS_VALIDATION_INFLATION;
}

/** The guess as a share for each class: all to the best, or split between those that tie. */
function shares(votes: Float64Array): Float64Array {
  const best = Math.max(...votes);
  const tied = votes.filter((vote) => vote === best).length;
  return votes.map((vote) => (vote === best ? 1 / tied : 0));
}

export function score(game: Game, scoring: Scoring): (Score & { kappa: number }) | Unscored {
  const result = scoreFully(game, scoring);
  if (!isScored(result)) return result;
  const { breakdown: _breakdown, trials: _trials, ...rest } = result;
  return rest;
}
