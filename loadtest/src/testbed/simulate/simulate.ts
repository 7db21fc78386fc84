import { callDelay } from '@tacet/shared/pacing';
import type { Network, ProfileName, Recording, Workflow } from '../model.ts';
import type { Random } from '../random.ts';
import { PacedClient, type PacedOptions } from './paced.ts';
import { runUnpaced } from './unpaced.ts';
import { World } from './world.ts';

export interface Simulation extends Network, Omit<PacedOptions, 'profile'> {
  readonly profile: ProfileName;
  /** The mean of a paced client's wait before each call. */
  readonly callDelayMs?: number | undefined;
}

/** Clients start at random within this time, so that they meet the gateway's steps at every phase. */
const START_WINDOW_MS = 60_000;

/** One workflow, by a client of its own, in virtual time. */
export function simulate(workflow: Workflow, simulation: Simulation, random: Random): Recording {
  const { profile, callDelayMs } = simulation;
  const world = new World(random() * START_WINDOW_MS, simulation, random);
  if (profile === 'direct' || profile === 'bare') runUnpaced(world, workflow, profile);
  else
    new PacedClient(world, { ...simulation, profile }).start(
      callDelayMs ? delayed(workflow, callDelayMs, random) : workflow,
    );
  world.clock.run();
  const { workStart, workEnd, relay, calls } = world;
  return { workflow, events: world.wire.events, workStart, workEnd, calls, ...(profile !== 'direct' && { relay }) };
}

function delayed(workflow: Workflow, meanMs: number, random: Random): Workflow {
  const calls = workflow.calls.map((call) => ({ ...call, afterMs: call.afterMs + callDelay(meanMs, random) }));
  return { ...workflow, calls };
}
