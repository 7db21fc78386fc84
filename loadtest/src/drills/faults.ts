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

const together = (...faults: Fault[]): Fault => ({
  name: faults.map(({ name }) => name).join(', and '),
  strike: () => Promise.all(faults.map(({ strike }) => strike())),
});

export interface Round {
  /** From 0. */
  readonly round: number;
  /** Some faults strike in pairs, to save time. */
  readonly short: boolean;
  /** Redis comes back without its last writes, as one that does not sync them may. */
  readonly lossyRedis: boolean;
}

/** Each fault once. Only the first round retires the keys, since that stops all calls for over a minute. */
export function faultsOf(fleet: DrillFleet, { round, short, lossyRedis }: Round): Fault[] {
  const { relay, nodes, hubNodes, endpoint, redis, agent } = fleet;
  const kill = (name: string, program: Program): Fault => ({
    name: `kill -9 ${name}`,
    strike: () => restart(program, 'SIGKILL'),
  });
  // Connections stay with the node that survived, so it is the next to be killed.
  const turn = round % 2 ? 1 : 0;
  const pair = (...faults: Fault[]): Fault[] => (short ? [together(...faults)] : faults);
  const hangUp: Fault = {
    name: 'SIGHUP every server',
    async strike(): Promise<void> {
      const servers = [relay, ...hubNodes, ...nodes, endpoint];
      for (const server of servers) server.signal('SIGHUP');
      await sleep(SIGNAL_MS);
      const dead = servers.find(({ running }) => !running);
      if (dead) throw new TacetError('DRILL_STALLED', `A server died of SIGHUP:\n${dead.output}`);
    },
  };
  return [
    ...pair(kill('the relay', relay), kill('the endpoint', endpoint)),
    ...pair(kill('a gateway node', nodes[turn]), kill('a hub node', hubNodes[turn])),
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
    ...pair(kill('the agent', agent), hangUp),
    ...(round === 0 ? [{ name: 'retire the keys', strike: () => fleet.administer('keys', 'retire') }] : []),
    {
      name: 'restart the nodes one by one',
      async strike(): Promise<void> {
        for (const node of nodes) await restart(node, 'SIGTERM');
      },
    },
  ];
}
