import { mean, range, sum } from '../numbers.ts';

export interface ConfidenceInterval {
  readonly low: number;
  readonly high: number;
}

/**
 * Cross-validated guesses are not independent: two workflows that look alike vote for each other, so both are right
 * or both wrong. Were every guess paired so, the variance would double; the forest's is about 1.2 times the binomial.
 */
export const CROSS_VALIDATION_INFLATION = 1.5;

/** The z with `tail` of the normal distribution above it, to within 0.0005 (Abramowitz and Stegun, 26.2.23). */
function normalQuantile(tail: number): number {
  const t = Math.sqrt(-2 * Math.log(tail));
  return t - (2.515517 + 0.802853 * t + 0.010328 * t ** 2) / (1 + 1.432788 * t + 0.189269 * t ** 2 + 0.001308 * t ** 3);
}

/** Wilson's interval, widened (Bonferroni) so that `family` of them all hold at once with 95% confidence. */
export function interval(share: number, trials: number, family = 1): ConfidenceInterval {
  const z = normalQuantile(0.025 / family);
  const pull = z ** 2 / trials;
  const centre = (share + pull / 2) / (1 + pull);
  const half = (z * Math.sqrt((share * (1 - share) + pull / 4) / trials)) / (1 + pull);
  return { low: Math.max(0, Math.min(share, centre - half)), high: Math.min(1, Math.max(share, centre + half)) };
}

/** A leak of the size that `detectable` gives is found this often. */
const POWER = 0.8;

/** The least true accuracy at which one of `family` intervals, over so many trials, lies above chance with `POWER`. */
export function detectable(chance: number, trials: number, family = 1): number {
  const error = (share: number): number => Math.sqrt((share * (1 - share)) / trials);
  const bar = chance + normalQuantile(0.025 / family) * error(chance);
  let share = Math.min(1, bar);
  for (let step = 0; step < 20; step++) share = Math.min(1, bar + normalQuantile(1 - POWER) * error(share));
  return share;
}

/** The share of a hit that the best score earns: ties are split, so that the order of candidates gives nothing away. */
export function credit(scores: ArrayLike<number>, truth: number): number {
  const all = Array.from(scores);
  const best = Math.max(...all);
  return all[truth] === best ? 1 / all.filter((score) => score === best).length : 0;
}

/**
 * κ: an observer picks as many workflows as a class has, by their votes for it. 0 is a blind pick and 1 a perfect one.
 * It is the mean over all classes.
 */
export function captureRatio(votes: readonly Float64Array[], labels: readonly number[]): number {
  return mean(
    range(votes[0]?.length ?? 0).map((target) => {
      const scores = votes.map((row) => row[target] as number);
      const own = scores.filter((_, i) => labels[i] === target);
      const budget = own.length;
      const cut = scores.toSorted((a, b) => b - a)[budget - 1] as number;
      const above = scores.filter((score) => score > cut).length;
      const tiedShare = (budget - above) / scores.filter((score) => score === cut).length;
      const hits = sum(own.map((score) => (score > cut ? 1 : score === cut ? tiedShare : 0)));
      const blind = budget ** 2 / scores.length;
      return (hits - blind) / (budget - blind);
    }),
  );
}
