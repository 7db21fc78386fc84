// biome-ignore-all lint/style/noNonNullAssertion: typed arrays in the inner loops, indexed within their lengths
/** Breiman's random forest: bootstrap samples, √features tried at each split, Gini impurity, trees grown in full. */
import { groupBy, range } from '../numbers.ts';
import { below, type Random } from '../random.ts';

/** Values are cut into this many quantiles once, so that a split costs a counting sort. */
const BINS = 256;
/** Below this many rows an insertion sort is cheaper than clearing the counts. */
const SMALL_NODE = 48;

type DecisionTree =
  { feature: number; threshold: number; left: DecisionTree; right: DecisionTree } | { shares: Float64Array };

interface ForestOptions {
  /** Labels run from 0 to one less than this, and it is at most 256. */
  readonly classes: number;
  readonly trees: number;
  readonly random: Random;
  /** Each split adds to its feature's entry how much purer it made the classes. */
  readonly importance?: Float64Array;
}

/** Gives the share of the votes for each class. */
type Forest = (row: ArrayLike<number>) => Float64Array;

interface BinnedFeature {
  readonly feature: number;
  readonly bins: Uint8Array;
  /** A value is in bin b or below if it is at most `cuts[b]`. */
  readonly cuts: number[];
}

/** Every class is picked equally often, so that a common one does not win by default. */
export function trainForest(
  rows: readonly ArrayLike<number>[],
  labels: readonly number[],
  options: ForestOptions,
): Forest {
  const { classes, trees: size, random } = options;
  const columns = range(rows[0]?.length ?? 0)
    .map((feature) => toColumn(rows, feature))
    .filter(({ cuts }) => cuts.length > 0);
  const members = [...groupBy(labels.keys(), (row) => labels[row]).values()];
  const grower = new Grower(columns, Uint8Array.from(labels), options);
  const trees = range(size).map(() => {
    const weights = new Uint16Array(rows.length);
    for (const own of members) {
      for (let i = 0; i < rows.length / members.length; i++) weights[own[below(random, own.length)]!]!++;
    }
    return grower.grow(weights);
  });
  return (row) => {
    const votes = new Float64Array(classes);
    for (let node of trees) {
      while ('feature' in node) node = row[node.feature]! <= node.threshold ? node.left : node.right;
      for (let c = 0; c < classes; c++) votes[c]! += node.shares[c]! / size;
    }
    return votes;
  };
}

function toColumn(rows: readonly ArrayLike<number>[], feature: number): BinnedFeature {
  const values = new Float64Array(rows.length);
  for (let i = 0; i < rows.length; i++) values[i] = rows[i]![feature]!;
  const sorted = values.slice().sort();
  const cuts: number[] = [];
  const step = sorted.length / (BINS - 1);
  for (let i = 1, last = -step; i < sorted.length; i++) {
    if (sorted[i] === sorted[i - 1] || i - last < step) continue;
    cuts.push((sorted[i - 1]! + sorted[i]!) / 2);
    last = i;
  }
  const bins = new Uint8Array(rows.length);
  for (let i = 0; i < rows.length; i++) {
    let [low, high] = [0, cuts.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (values[i]! <= cuts[middle]!) high = middle;
      else low = middle + 1;
    }
    bins[i] = low;
  }
  return { feature, bins, cuts };
}

/** Holds the buffers that all the trees of a forest share. */
class Grower {
  readonly #columns: BinnedFeature[];
  readonly #labels: Uint8Array;
  readonly #options: ForestOptions;
  readonly #sorted: Int32Array;
  readonly #starts = new Int32Array(BINS + 1);
  readonly #left: Float64Array;
  #weights: Uint16Array = new Uint16Array();
  #rows = new Int32Array();

  constructor(columns: BinnedFeature[], labels: Uint8Array, options: ForestOptions) {
    this.#columns = columns;
    this.#labels = labels;
    this.#options = options;
    this.#sorted = new Int32Array(labels.length);
    this.#left = new Float64Array(options.classes);
  }

  grow(weights: Uint16Array): DecisionTree {
    this.#weights = weights;
    this.#rows = Int32Array.from(range(weights.length).filter((row) => weights[row]! > 0));
    return this.#node(0, this.#rows.length);
  }

  #node(from: number, to: number): DecisionTree {
    const rows = this.#rows;
    const counts = new Float64Array(this.#options.classes);
    let total = 0;
    for (let i = from; i < to; i++) {
      counts[this.#labels[rows[i]!]!]! += this.#weights[rows[i]!]!;
      total += this.#weights[rows[i]!]!;
    }
    const split = counts.includes(total) ? undefined : this.#bestSplit(from, to, counts, total);
    if (!split) return { shares: counts.map((count) => count / total) };
    const { feature, bins, cuts } = split.column;
    let middle = from;
    for (let i = from; i < to; i++) {
      const row = rows[i]!;
      if (bins[row]! > split.bin) continue;
      rows[i] = rows[middle]!;
      rows[middle++] = row;
    }
    return { feature, threshold: cuts[split.bin]!, left: this.#node(from, middle), right: this.#node(middle, to) };
  }

  #bestSplit(
    from: number,
    to: number,
    counts: Float64Array,
    total: number,
  ): { column: BinnedFeature; bin: number } | undefined {
    const columns = this.#columns;
    const [sorted, left, labels, weights] = [this.#sorted, this.#left, this.#labels, this.#weights];
    let squares = 0;
    for (const count of counts) squares += count * count;
    let best: BinnedFeature | undefined;
    let bestBin = 0;
    let bestPurity = 0;
    const wanted = Math.sqrt(columns.length);
    // Columns that are constant here are passed over only while no other has been found.
    for (let tried = 0; tried < columns.length && (tried < wanted || !best); tried++) {
      const picked = tried + below(this.#options.random, columns.length - tried);
      const column = columns[picked]!;
      columns[picked] = columns[tried]!;
      columns[tried] = column;
      const { bins } = column;
      this.#sortBy(column, from, to);
      left.fill(0);
      let leftTotal = 0;
      let leftSquares = 0;
      let rightSquares = squares;
      for (let i = 0; i < to - from - 1; i++) {
        const row = sorted[i]!;
        const label = labels[row]!;
        const weight = weights[row]!;
        leftSquares += weight * (2 * left[label]! + weight);
        rightSquares -= weight * (2 * (counts[label]! - left[label]!) - weight);
        left[label]! += weight;
        leftTotal += weight;
        const next = bins[sorted[i + 1]!]!;
        if (bins[row] === next) continue;
        const purity = leftSquares / leftTotal + rightSquares / (total - leftTotal);
        if (purity <= bestPurity) continue;
        best = column;
        bestBin = (bins[row]! + next - 1) >> 1;
        bestPurity = purity;
      }
    }
    const { importance } = this.#options;
    if (best && importance) importance[best.feature]! += bestPurity - squares / total;
    return best && { column: best, bin: bestBin };
  }

  #sortBy({ bins, cuts }: BinnedFeature, from: number, to: number): void {
    const rows = this.#rows;
    const sorted = this.#sorted;
    if (to - from < SMALL_NODE) {
      for (let i = from; i < to; i++) {
        const bin = bins[rows[i]!]!;
        let j = i - from;
        for (; j > 0 && bins[sorted[j - 1]!]! > bin; j--) sorted[j] = sorted[j - 1]!;
        sorted[j] = rows[i]!;
      }
      return;
    }
    const starts = this.#starts.fill(0);
    for (let i = from; i < to; i++) starts[bins[rows[i]!]! + 1]!++;
    for (let bin = 1; bin <= cuts.length; bin++) starts[bin]! += starts[bin - 1]!;
    for (let i = from; i < to; i++) sorted[starts[bins[rows[i]!]!]!++] = rows[i]!;
  }
}
