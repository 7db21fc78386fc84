// biome-ignore-all lint/style/noNonNullAssertion: typed arrays in the inner loops, indexed within their lengths
/**
 * The sequence classifier. The forest gets statistics that someone thought of, and most of them forget the order of
 * events. This one slides random dilated filters along the events themselves, and fits a ridge regression to how
 * often and how strongly each filter fires: the method known as ROCKET.
 */
import type { Features, TraceEvent } from '../model.ts';
import { groupBy, range } from '../numbers.ts';
import { below, pick, type Random } from '../random.ts';
import type { Classifier } from './score.ts';

const FILTERS = 96;
const TAPS = 5;
const DILATIONS = [1, 1, 2, 2, 3, 4, 8, 16];
/** One epoch of a lane has about 750 events. */
const MAX_EVENTS = 2048;
/** Work comes early in a trace, so firings among the first events are counted apart too. */
const EARLY_EVENTS = 160;
const CHANNELS = 4;
/** Against features of variance 1 and rows whose weights add up to 1. */
const RIDGE = 0.1;

/** For each event: its direction, its size, and the time since the event before and since the last one the same way. */
function channelsOf(events: readonly TraceEvent[]): Float32Array[] {
  const kept = events.slice(0, MAX_EVENTS);
  const channels = range(CHANNELS).map(() => new Float32Array(kept.length));
  const last = { up: kept[0]?.at ?? 0, down: kept[0]?.at ?? 0 };
  for (const [i, { at, direction, size }] of kept.entries()) {
    channels[0]![i] = direction === 'up' ? 1 : -1;
    channels[1]![i] = Math.log1p(size) - 7;
    channels[2]![i] = Math.log1p(at - Math.max(last.up, last.down)) - 4;
    channels[3]![i] = Math.log1p(at - last[direction]) - 5;
    last[direction] = at;
  }
  return channels;
}

interface Filter {
  readonly dilation: number;
  readonly taps: readonly { readonly channel: number; readonly weights: readonly number[] }[];
}

function slide({ dilation, taps }: Filter, channels: readonly Float32Array[], output: Float32Array): Float32Array {
  const { length } = channels[0]!;
  output.fill(0, 0, length);
  for (const { channel, weights } of taps) {
    const values = channels[channel]!;
    for (let tap = 0; tap < TAPS; tap++) {
      const [weight, back] = [weights[tap]!, tap * dilation];
      for (let i = back; i < length; i++) output[i]! += weight * values[i - back]!;
    }
  }
  return output.subarray(0, length);
}

/** The filters and their thresholds are picked without a look at any label. */
export function sequenceFeatures(traces: readonly (readonly TraceEvent[])[], random: Random): Features[] {
  const all = traces.map(channelsOf);
  const features = all.map((): Record<string, number> => ({}));
  const buffer = new Float32Array(MAX_EVENTS);
  for (const index of all.length > 0 ? range(FILTERS) : []) {
    const taps = range(1 + below(random, 2)).map(() => ({
      channel: below(random, CHANNELS),
      weights: range(TAPS).map(() => 2 * random() - 1),
    }));
    const filter = { dilation: pick(random, DILATIONS), taps };
    const example = slide(filter, pick(random, all), buffer);
    const threshold = example[below(random, example.length)] ?? 0;
    const names = ['firings', 'early firings', 'peak'].map((name) => `filter ${index} ${name}`);
    for (const [row, channels] of all.entries()) {
      const output = slide(filter, channels, buffer);
      let [firings, early, peak] = [0, 0, output[0] ?? 0];
      for (let i = 0; i < output.length; i++) {
        if (output[i]! > peak) peak = output[i]!;
        firings += Number(output[i]! > threshold);
        if (i < EARLY_EVENTS) early = firings;
      }
      const own = features[row]!;
      [own[names[0]!], own[names[1]!], own[names[2]!]] = [firings / (output.length || 1), early, peak];
    }
  }
  return features;
}

/** Ridge regression of each class against the rest. Every class weighs the same, so a common one does not win by default. */
export const trainRidge: Classifier = (rows, labels, { classes }) => {
  const members = groupBy(labels.keys(), (row) => labels[row]!);
  const weights = labels.map((label) => 1 / members.size / members.get(label)!.length);
  const columns = range(rows[0]?.length ?? 0).flatMap((feature) => {
    const centre = rows.reduce((total, row, i) => total + weights[i]! * row[feature]!, 0);
    const values = Float64Array.from(rows, (row, i) => Math.sqrt(weights[i]!) * (row[feature]! - centre));
    const spread = Math.sqrt(dot(values, values));
    return spread > 1e-9 ? [{ feature, centre, spread, values: values.map((value) => value / spread) }] : [];
  });
  const solve = cholesky(columns.length, (i, j) => dot(columns[i]!.values, columns[j]!.values) + (i === j ? RIDGE : 0));
  const slopes = range(classes).map((label) => {
    const target = Float64Array.from(labels, (own, i) => (own === label ? Math.sqrt(weights[i]!) : 0));
    return solve(Float64Array.from(columns, ({ values }) => dot(values, target)));
  });
  return (row) => {
    const scaled = Float64Array.from(columns, ({ feature, centre, spread }) => (row[feature]! - centre) / spread);
    return Float64Array.from(slopes, (slope) => dot(slope, scaled));
  };
};

function dot(a: Float64Array, b: Float64Array, length = a.length): number {
  let total = 0;
  for (let i = 0; i < length; i++) total += a[i]! * b[i]!;
  return total;
}

/** Factors a positive definite matrix. The result solves it for one right-hand side, in place. */
function cholesky(size: number, entry: (i: number, j: number) => number): (side: Float64Array) => Float64Array {
  const lower = range(size).map((i) => new Float64Array(i + 1));
  for (const [i, row] of lower.entries()) {
    for (let j = 0; j <= i; j++) {
      const rest = entry(i, j) - dot(row, lower[j]!, j);
      row[j] = i === j ? Math.sqrt(rest) : rest / lower[j]![j]!;
    }
  }
  return (side) => {
    for (let i = 0; i < size; i++) side[i] = (side[i]! - dot(lower[i]!, side, i)) / lower[i]![i]!;
    for (let i = size - 1; i >= 0; i--) {
      side[i]! /= lower[i]![i]!;
      for (let j = 0; j < i; j++) side[j]! -= lower[i]![j]! * side[i]!;
    }
    return side;
  };
}
