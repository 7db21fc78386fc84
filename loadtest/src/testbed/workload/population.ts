import { range } from '../numbers.ts';
import { below, logNormal, type Random } from '../random.ts';

interface Capability {
  readonly timeScale: number;
  readonly requestBytes: number;
  readonly updateBytes: number;
  readonly providers: number[];
}

interface WorkflowClass {
  /** The capability of each stage. */
  readonly stages: readonly number[];
  /** The positions of the stages that may be skipped. */
  readonly optional: readonly number[];
}

/** The agents and the classes of work, which stay the same for all the workflows of an experiment. */
export interface Population {
  readonly capabilities: readonly Capability[];
  readonly classes: readonly WorkflowClass[];
}

/**
 * The population of arXiv 2606.07150: its distributions, sampled with NumPy's generator from its seed, 20260603.
 * How alike the classes are is the luck of that sample, so only this one gives figures to set beside the paper's.
 */
export const PUBLISHED_POPULATION: Population = {
  capabilities: [
    { timeScale: 0.986, requestBytes: 1287, updateBytes: 1386, providers: [0, 1, 2, 4] },
    { timeScale: 3.049, requestBytes: 1072, updateBytes: 1450, providers: [3, 4, 5, 27] },
    { timeScale: 0.47, requestBytes: 879, updateBytes: 594, providers: [6, 7, 8, 23] },
    { timeScale: 1.687, requestBytes: 936, updateBytes: 2237, providers: [9, 10, 11, 18] },
    { timeScale: 0.523, requestBytes: 593, updateBytes: 483, providers: [12, 13, 14] },
    { timeScale: 0.552, requestBytes: 1052, updateBytes: 2838, providers: [15, 16, 17, 42] },
    { timeScale: 2.633, requestBytes: 448, updateBytes: 2678, providers: [18, 19, 20] },
    { timeScale: 0.998, requestBytes: 334, updateBytes: 2012, providers: [21, 22, 23, 40] },
    { timeScale: 1.829, requestBytes: 923, updateBytes: 1725, providers: [1, 24, 25, 26, 30, 36] },
    { timeScale: 0.274, requestBytes: 616, updateBytes: 7185, providers: [22, 27, 28, 29] },
    { timeScale: 0.763, requestBytes: 216, updateBytes: 513, providers: [30, 31, 32] },
    { timeScale: 0.84, requestBytes: 957, updateBytes: 1550, providers: [6, 33, 34, 35] },
    { timeScale: 0.944, requestBytes: 1451, updateBytes: 1288, providers: [36, 37, 38] },
    { timeScale: 0.928, requestBytes: 499, updateBytes: 1351, providers: [39, 40, 41] },
    { timeScale: 0.744, requestBytes: 1356, updateBytes: 821, providers: [42, 43, 44] },
    { timeScale: 0.535, requestBytes: 1420, updateBytes: 2044, providers: [45, 46, 47] },
  ],
  classes: [
    { stages: [11, 13, 13, 5, 10, 11, 10, 0, 2], optional: [3, 6] },
    { stages: [3, 7, 13, 1, 10, 10, 10], optional: [0, 2, 3] },
    { stages: [4, 11, 1, 7, 3], optional: [0] },
    { stages: [6, 14, 3, 1, 6, 5, 10, 14], optional: [3] },
    { stages: [6, 5, 15, 14], optional: [3] },
    { stages: [5, 9, 7, 12], optional: [1, 3] },
    { stages: [7, 10, 7, 5], optional: [0, 2] },
    { stages: [8, 8, 0, 10, 0, 3], optional: [0, 2] },
  ],
};

const CAPABILITIES = 16;
const COMMON = 8;
const PROVIDERS_EACH = 3;

/** Another population from the same distributions. */
export function pickPopulation(random: Random): Population {
  const capabilities = range(CAPABILITIES).map((capability) => ({
    timeScale: logNormal(random, 0.5),
    requestBytes: 800 * logNormal(random, 0.6),
    updateBytes: 1500 * logNormal(random, 0.6),
    providers: range(PROVIDERS_EACH).map((i) => capability * PROVIDERS_EACH + i),
  }));
  for (const provider of range(CAPABILITIES * PROVIDERS_EACH)) {
    if (random() < 0.35) capabilities[below(random, CAPABILITIES)]?.providers.push(provider);
  }
  const classes = PUBLISHED_POPULATION.classes.map(() => {
    const positions = range(4 + below(random, 6));
    return {
      stages: positions.map(() =>
        random() < 0.5 ? below(random, COMMON) : COMMON + below(random, CAPABILITIES - COMMON),
      ),
      optional: positions.filter(() => random() < 0.3),
    };
  });
  return { capabilities, classes };
}
