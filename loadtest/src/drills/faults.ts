import { setTimeout as sleep } from 'node:timers/promises';
import { TacetError } from '@tacet/shared/errors';
import type { Program } from '../rig/processes.ts';
import type { DrillFleet } from './fleet.ts';

const REDIS_DOWN_MS = 500;
/** Long enough for a process to die of a signal, if it is going to. */
const SIGNAL_MS = 500;

export interface Fault {
  readonly name: string;
  /** Resolves once every process runs again. */
  strike(): Promise<unknown>;
}

async function restart(service: Program, signal: NodeJS.Signals): Promise<void> {
  await service.stop(signal);
  await service.start();
}

/** Each fault once. With `lossyRedis`, Redis comes back without its last writes, as one that does not sync them may. */
export function faultsOf(fleet: DrillFleet, round: number, lossyRedis: boolean): Fault[] {
  const { relay, nodes, redis, agent } = fleet;
  return [
    { name: 'kill -9 the relay', strike: () => restart(relay, 'SIGKILL') },
    { name: 'kill -9 a gateway node', strike: () => restart(round % 2 ? nodes[1] : nodes[0], 'SIGKILL') },
    {
      name: 'kill -9 Redis while the agent works',
      async strike(): Promise<void> {
        if (lossyRedis) await redis.command('config', 'set', 'appendonly', 'no').then(() => sleep(2000));
        await redis.kill();
        // The agent now answers calls whose new tasks the gateway cannot store.
        await fleet.releaseAnswers();
        await sleep(REDIS_DOWN_MS);
        await redis.restart();
      },
    },
    { name: 'kill -9 the agent', strike: () => restart(agent, 'SIGKILL') },
    {
      name: 'SIGHUP the relay and the nodes',
      async strike(): Promise<void> {
        for (const service of [relay, ...nodes]) service.signal('SIGHUP');
        await sleep(SIGNAL_MS);
        const dead = [relay, ...nodes].find(({ running }) => !running);
        if (dead) throw new TacetError('DRILL_STALLED', `A server died of SIGHUP:\n${dead.output}`);
      },
    },
    { name: 'retire the keys', strike: () => fleet.administer('keys', 'retire') },
    {
      name: 'restart the nodes one by one',
      async strike(): Promise<void> {
        for (const node of nodes) await restart(node, 'SIGTERM');
      },
    },
  ];
}
