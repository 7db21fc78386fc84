import { randomInt } from 'node:crypto';

/** Uniform in [0, 1). */
export type Random = () => number;

/** For every instant that an observer can see, since `Math.random` can be predicted from its earlier results. */
export const secureRandom: Random = () => randomInt(2 ** 32) / 2 ** 32;
