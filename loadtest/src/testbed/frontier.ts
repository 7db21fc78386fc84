/** What each setting of a `cover` client buys and costs, in simulation. */
import { setImmediate as breathe } from 'node:timers/promises';
import { TacetError } from '@tacet/shared/errors';
import { evaluate } from './evaluate.ts';
import { outlasting } from './explain.ts';
import type { Recording, Workflow } from './model.ts';
import { scoreLinking } from './observe/linking.ts';
import type { Score, Unscored } from './observe/score.ts';
import { seededRandom } from './random.ts';
import type { FrontierPoint, RunSettings, Variant } from './results.ts';
import { simulate } from './simulate/simulate.ts';

const MAX_POINTS = 200;
/** As in a quick run, since every point pays for them. */
const TREES = 60;

/** The values to try of each setting. Every combination is run. */
export type Variation = { readonly [Name in keyof Variant]?: readonly Variant[Name][] | undefined };

/** With no `vary`: the run's own settings, and then each changed by itself. */
export function variantsOf({ epochMs, callDelayMs = 0 }: RunSettings, vary: Variation | undefined): Variant[] {
  const own: Variant = { rate: 1, epochMs, hub: false, callDelayMs };
  if (!vary) {
    const delays = [0, 1000, 4000].filter((ms) => ms !== callDelayMs).map((ms) => ({ callDelayMs: ms }));
    const changes = [{}, { rate: 2 }, { epochMs: epochMs / 2 }, { epochMs: 2 * epochMs }, { hub: true }, ...delays];
    return changes.map((change) => ({ ...own, ...change }));
  }
  let variants = [own];
  for (const [name, values] of Object.entries(vary)) {
    if (values?.length)
      variants = variants.flatMap((variant) => values.map((value) => ({ ...variant, [name]: value })));
    if (variants.length > MAX_POINTS) {
      throw new TacetError('CONFIG_ERROR', `The values to vary make over ${MAX_POINTS} combinations. Give fewer.`);
    }
  }
  return variants;
}

export async function frontierPoint(
  workflows: readonly Workflow[],
  direct: readonly Recording[],
  variant: Variant,
  own: RunSettings,
  signal: AbortSignal | undefined,
): Promise<FrontierPoint> {
  const settings = { ...own, ...variant, trees: Math.min(TREES, own.trees) };
  const { seed, trees, cell } = settings;
  const busy: Recording[] = [];
  for (const workflow of workflows) {
    await breathe();
    signal?.throwIfAborted();
    busy.push(simulate(workflow, { ...settings, profile: 'cover' }, seededRandom(seed, 'frontier', workflow.id)));
  }
  const evaluation = await evaluate({ busy, idle: [], meddled: [] }, direct, { settings, observers: [], brief: true });
  const { seconds, timeRatio, bytesRatio, sessionBytesRatio, observers } = evaluation;
  return {
    ...{ ...variant, seconds, timeRatio, bytesRatio, sessionBytesRatio },
    outlasting: outlasting(busy, variant.epochMs),
    link: observers.link as Score | Unscored,
    linking: scoreLinking(busy, cell.tickMs, { trees, random: seededRandom(seed, 'linking') }),
  };
}
