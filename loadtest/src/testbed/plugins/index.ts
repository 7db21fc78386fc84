import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { BUILT_IN_OBSERVERS } from '../evaluate.ts';
import { type Observer, PROFILE_NAMES, type Shaper } from '../model.ts';

const DAY_MS = 86_400_000;

const featuresSchema = z.record(z.string(), z.number());
const traceSchema = z
  .object({
    events: z.array(
      z.object({
        at: z.number(),
        connection: z.number(),
        direction: z.enum(['up', 'down']),
        size: z.number().nonnegative(),
        endpoint: z.string().optional(),
      }),
    ),
    workStart: z.number(),
    workEnd: z.number(),
  })
  .transform((trace) => ({ ...trace, events: trace.events.sort((a, b) => a.at - b.at) }))
  .refine(({ workStart, workEnd }) => workStart <= workEnd, 'workEnd is before workStart')
  .refine(({ events }) => (events.at(-1)?.at ?? 0) - (events[0]?.at ?? 0) <= DAY_MS, 'it lasts over a day');

/** The default export of a researcher's module: one observer or shaper, or a list of them. */
export async function loadPlugins<T extends Observer | Shaper>(paths: readonly string[]): Promise<T[]> {
  const plugins: T[] = [];
  for (const path of paths) {
    const module = await import(pathToFileURL(resolve(path)).href).catch((error: unknown) => {
      throw new TacetError('PLUGIN_INVALID', `Cannot load ${path}: ${messageOf(error)}`);
    });
    if (!module.default) throw new TacetError('PLUGIN_INVALID', `${path} has no default export.`);
    plugins.push(...[module.default].flat());
  }
  return plugins;
}

function checkAll(kind: string, plugins: readonly object[], method: string, reserved: readonly string[]): void {
  const taken = new Set(reserved);
  for (const plugin of plugins) {
    const { name, [method]: action } = Object(plugin);
    if (typeof name !== 'string' || name === '' || typeof action !== 'function') {
      throw new TacetError('PLUGIN_INVALID', `Every ${kind} needs a \`name\` and a \`${method}\` function.`);
    }
    if (taken.has(name)) throw new TacetError('PLUGIN_INVALID', `The ${kind} name ${JSON.stringify(name)} is taken.`);
    taken.add(name);
  }
}

function guarded<T>(who: string, schema: z.ZodType<T>, action: () => unknown): T {
  try {
    return schema.parse(action());
  } catch (error) {
    const [issue] = error instanceof z.ZodError ? error.issues : [];
    const cause = issue ? `its result is wrong (${[...issue.path, issue.message].join(': ')})` : messageOf(error);
    throw new TacetError('PLUGIN_INVALID', `The ${who} failed: ${cause}`, { cause: error });
  }
}

/** Observers whose faults name them. */
export function checkedObservers(observers: readonly Observer[]): Observer[] {
  checkAll('observer', observers, 'features', BUILT_IN_OBSERVERS);
  return observers.map((observer) => ({
    name: observer.name,
    features: (events) =>
      guarded(`observer ${JSON.stringify(observer.name)}`, featuresSchema, () => observer.features(events)),
  }));
}

/** Shapers whose faults name them, and whose events are in order. */
export function checkedShapers(shapers: readonly Shaper[]): Shaper[] {
  checkAll('shaper', shapers, 'shape', PROFILE_NAMES);
  return shapers.map((shaper) => ({
    name: shaper.name,
    shape: (workflow, context) =>
      guarded(`shaper ${JSON.stringify(shaper.name)}`, traceSchema, () => shaper.shape(workflow, context)),
  }));
}
