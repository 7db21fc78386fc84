import fc from 'fast-check';
import { RandomForestClassifier } from 'ml-random-forest';
import { describe, expect, test } from 'vitest';
import { LINK_FAMILY } from '../src/testbed/evaluate.ts';
import { mean, range } from '../src/testbed/numbers.ts';
import { trafficObserver } from '../src/testbed/observe/features.ts';
import { assignFolds } from '../src/testbed/observe/folds.ts';
import { trainForest } from '../src/testbed/observe/forest.ts';
import { PAPER_ROWS, scorePaperRow } from '../src/testbed/observe/paper.ts';
import { tiedQueries } from '../src/testbed/observe/registry.ts';
import { type FullScore, type Score, score, scoreFully } from '../src/testbed/observe/score.ts';
import { sequenceFeatures, trainRidge } from '../src/testbed/observe/sequence.ts';
import { CROSS_VALIDATION_INFLATION, captureRatio, detectable, interval } from '../src/testbed/observe/statistics.ts';
import { planOf } from '../src/testbed/plan.ts';
import { seededRandom, shuffled } from '../src/testbed/random.ts';
import { generateWorkflows } from '../src/testbed/workload/generate.ts';
import { PUBLISHED_POPULATION, pickPopulation } from '../src/testbed/workload/population.ts';

test('the forest agrees with ml-random-forest where classes overlap', () => {
  const random = seededRandom('forest');
  const draw = (count: number) => {
    const labels = range(count).map((i) => i % 3);
    return { labels, rows: labels.map((label) => range(5).map((f) => random() + random() + (f === label ? 0.9 : 0))) };
  };
  const [training, held] = [draw(150), draw(600)];
  const library = new RandomForestClassifier({
    nEstimators: 25,
    maxFeatures: 4,
    replacement: false,
    seed: 1,
    noOOB: true,
  });
  library.train(training.rows, training.labels);
  const theirs = library.predict(held.rows);
  const forest = trainForest(training.rows, training.labels, { classes: 3, trees: 100, random });
  const ours = held.rows.map(forest).map((votes) => votes.indexOf(Math.max(...votes)));
  const alike = (a: number[], b: number[]) => mean(a.map((label, i) => Number(label === b[i])));

  expect(alike(theirs, held.labels)).toBeGreaterThan(0.75);
  expect(alike(ours, held.labels)).toBeGreaterThan(alike(theirs, held.labels) - 0.02);
  expect(alike(ours, theirs)).toBeGreaterThan(0.85);
});

describe('the published experiment', () => {
  const workflows = generateWorkflows(PUBLISHED_POPULATION, 400, seededRandom(1, 'paper'));

  test.each(PAPER_ROWS)('"$name" comes within 0.05 of the paper', (row) => {
    const { accuracy, kappa } = scorePaperRow(workflows, row, { trees: 25, random: seededRandom(1, row.name) });
    expect(Math.abs(accuracy - row.published.accuracy)).toBeLessThan(0.05);
    expect(Math.abs(kappa - row.published.kappa)).toBeLessThan(0.05);
  });

  test('a seed fixes the workload', () => {
    const generate = (seed: number) => generateWorkflows(pickPopulation(seededRandom(seed)), 2, seededRandom(seed));
    expect(generate(1)).toEqual(generate(1));
    expect(generate(1)).not.toEqual(generate(2));
  });
});

test('no client and no run is in two folds', () => {
  const name = fc.nat(15).map(String);
  const subjects = fc.array(fc.record({ label: name, client: name, run: fc.option(name, { nil: undefined }) }), {
    maxLength: 25,
  });
  fc.assert(
    fc.property(subjects, (all) => {
      const folds = assignFolds(all, seededRandom('folds'));
      return all.every((a, i) =>
        all.every((b, j) => folds[i] === folds[j] || (a.client !== b.client && (!a.run || a.run !== b.run))),
      );
    }),
  );
});

test('a feature that only names the client scores nothing, though it would with plain folds', () => {
  const subjects = range(200).map((i) => ({ client: `c${i % 40}`, label: `l${i % 4}` }));
  const game = {
    features: subjects.map(({ client }) => ({ [client]: 1 })),
    labels: subjects.map(({ label }) => label),
  };
  const scoring = { trees: 20, random: seededRandom('clients') };
  expect(score({ ...game, folds: assignFolds(subjects, scoring.random) }, scoring)).toMatchObject({ accuracy: 0.25 });
  expect(score({ ...game, folds: range(200).map((i) => Math.floor(i / 40)) }, scoring)).toMatchObject({ accuracy: 1 });
});

test('on noise the interval holds chance at least 95 times in 100, even with unequal classes', () => {
  const random = seededRandom('noise');
  const subjects = range(80).map((i) => ({ client: String(i), label: `l${Math.min(i % 8, 3)}` }));
  const scores = range(200).map(() => {
    const features = subjects.map(() => ({ a: random(), b: random(), c: random() }));
    const game = { features, labels: subjects.map(({ label }) => label), folds: assignFolds(subjects, random) };
    return score(game, { trees: 8, random }) as Score;
  });
  expect(mean(scores.map(({ accuracy }) => accuracy))).toBeCloseTo(0.25, 1);
  expect(mean(scores.map(({ low, high }) => Number(low <= 0.25 && 0.25 <= high)))).toBeGreaterThanOrEqual(0.95);
});

test('the link observer tells when a client’s cells were uneven, though the gaps as a whole are the same', () => {
  const random = seededRandom('uneven');
  const subjects = range(60).map((i) => ({ client: String(i), label: String(i % 2) }));
  const features = subjects.map(({ label }) => {
    const [from, to] = label === '0' ? [42, 58] : [62, 78];
    const events = range(200).map((slot) => {
      const late = slot >= from && slot < to ? 30 * random() : 0;
      return { at: 100 * slot + late, connection: 0, direction: 'up' as const, size: 1000 };
    });
    return trafficObserver.features(events);
  });
  const game = { features, labels: subjects.map(({ label }) => label), folds: assignFolds(subjects, random) };
  expect((score(game, { trees: 20, random }) as Score).accuracy).toBeGreaterThan(0.95);
});

test('intervals are Wilson’s, and widen for a family', () => {
  expect(interval(0.5, 100)).toEqual({ low: expect.closeTo(0.4038, 3), high: expect.closeTo(0.5962, 3) });
  expect(interval(0.5, 100, 5).low).toBeCloseTo(0.3753, 3);
});

test('κ is 1 for a perfect pick and 0 for a blind one, whatever the order of ties', () => {
  const labels = [0, 0, 0, 1, 1, 1];
  expect(
    captureRatio(
      labels.map((label) => Float64Array.of(1 - label, label)),
      labels,
    ),
  ).toBe(1);
  expect(
    captureRatio(
      labels.map(() => Float64Array.of(0.5, 0.5)),
      labels,
    ),
  ).toBe(0);
});

test.each([
  [range(39).map((i) => `l${i % 2}`), /Too few workflows: 39/],
  [range(50).map((i) => (i < 4 ? 'rare' : 'common')), /labelled "rare": 4/],
  [range(50).map(() => 'same'), /one label/],
  [range(50).map((i) => `l${i % 5}`), /share a client/],
])('too little to go on is said, not scored (%#)', (labels, reason) => {
  const game = { labels, features: labels.map(() => ({})), folds: labels.map((_, i) => i % 5) };
  expect(score(game, { trees: 1, random: Math.random })).toEqual({ unscored: expect.stringMatching(reason) });
});

test('the registry gets the queries that an identifier ties to one client, and no others', () => {
  const asked = (...marks: string[][]) => marks.map((own) => ({ capability: 'pay', marks: own })) as any;
  const [marked, unmarked] = tiedQueries([
    asked(['pool', 'cookie'], ['pool', 'cookie']),
    asked(['pool', 'id 1'], ['pool', 'id 2']),
  ]);
  expect([marked!.length, unmarked!.length]).toEqual([2, 0]);
});

test('the sequence classifier tells an order that the forest’s statistics forget, and finds nothing in noise', () => {
  const random = seededRandom('order');
  const subjects = range(80).map((i) => ({ client: String(i), label: String(i % 2) }));
  // The same sizes and gaps in both classes. In one, a large message always follows the long gap.
  const traces = subjects.map(({ label }) => {
    const long = shuffled(random, range(40)).map((n) => n % 2 === 0);
    const large = label === '0' ? long : shuffled(random, long);
    let at = 0;
    return long.map((isLong, i) => {
      at += isLong ? 20 : 5;
      return { at, connection: 0, direction: 'up' as const, size: large[i] ? 2000 : 500 };
    });
  });
  const game = { labels: subjects.map(({ label }) => label), folds: assignFolds(subjects, random) };
  const forest = score({ ...game, features: traces.map(trafficObserver.features) }, { trees: 40, random }) as Score;
  const inOrder = { ...game, features: sequenceFeatures(traces, random) };
  const ridge = { trees: 0, random, train: trainRidge };
  expect(forest.low).toBeLessThan(0.5);
  expect((score(inOrder, ridge) as Score).low).toBeGreaterThan(0.7);
  expect((score({ ...inOrder, features: shuffled(random, inOrder.features) }, ridge) as Score).low).toBeLessThan(0.5);
});

test('a breakdown names the class that leaks, what the others are taken for, and the feature that carried it', () => {
  const random = seededRandom('breakdown');
  const subjects = range(120).map((i) => ({ client: String(i), label: 'abc'[i % 3]! }));
  const features = subjects.map(({ label }) => ({ noise: random(), tell: Number(label === 'a') }));
  const game = { features, labels: subjects.map(({ label }) => label), folds: assignFolds(subjects, random) };
  const { classes, confusion, features: used } = (scoreFully(game, { trees: 30, random }) as FullScore).breakdown;
  expect(classes[0]).toMatchObject({ label: 'a', accuracy: 1, workflows: 40 });
  expect(confusion.map(([asA]) => asA)).toEqual([40, 0, 0]);
  expect(confusion[1]![1]! + confusion[1]![2]!).toBe(40);
  expect(used[0]!.name).toBe('tell');
});

test('a full run has the workflows to find an accuracy of 0.16 four times in five, from three seeds', () => {
  const { busy } = planOf({ out: '', only: ['traffic'] }).profiles.cover;
  const trials = Math.round(busy.length / CROSS_VALIDATION_INFLATION);
  expect(detectable(0.125, trials, LINK_FAMILY)).toBeCloseTo(0.16, 3);
  const random = seededRandom('power');
  const found = range(500).map(() => mean(range(trials).map(() => Number(random() < 0.16))));
  expect(mean(found.map((share) => Number(interval(share, trials, LINK_FAMILY).low > 0.125)))).toBeCloseTo(0.8, 1);
  expect(new Set(busy.map(({ seed }) => seed))).toEqual(new Set([1, 2, 3]));
  expect(new Set(busy.map(({ id }) => id)).size).toBe(busy.length);
});
