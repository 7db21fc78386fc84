/** The experiment for a hub's observers: a crowd of clients that each start, run one workflow and leave. */
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { CellShape } from '@tacet/shared/directory';
import { Rig } from '../../rig/index.ts';
import { type TapEvent, tapClock } from '../../tap/index.ts';
import { perform } from '../live/play.ts';
import type { Workflow } from '../model.ts';
import { range } from '../numbers.ts';
import type { Random } from '../random.ts';
import { deployHub, gatewayOf, withClient } from './deployment.ts';
import type { HubLog } from './operators.worker.ts';

export const GATEWAYS = 4;

export interface Trial {
  readonly workflow: Workflow;
  readonly hub: boolean;
  /** The one gateway that takes all of its calls. Without one, they are spread over all. */
  readonly gateway?: number;
}

export interface Visit extends Trial {
  /** The agent that it called. No other client did so meanwhile, which gives the truth that guesses are scored by. */
  readonly agent: string;
  readonly from: number;
  readonly to: number;
  /** Its link to the relay, for the first `watchMs`. The same for all, since a real lane runs on to its epoch's end. */
  readonly events: readonly TapEvent[];
}

interface HubCrowdOptions {
  readonly cell: CellShape;
  /** Clients at once. */
  readonly size: number;
  readonly watchMs: number;
  readonly random: Random;
  readonly signal: AbortSignal | undefined;
  onProgress(done: number): void;
}

export interface HubCrowdLog extends HubLog {
  readonly visits: readonly Visit[];
  readonly watchMs: number;
}

export async function watchHubCrowd(trials: readonly Trial[], options: HubCrowdOptions): Promise<HubCrowdLog> {
  const { cell, size, watchMs, random, onProgress } = options;
  const failed = new AbortController();
  const signal = AbortSignal.any([failed.signal, ...(options.signal ? [options.signal] : [])]);
  setMaxListeners(0, signal);
  const rig = new Rig('testbed');
  try {
    const agents = range(size).map((index) => `client-${index}`);
    const deployment = await deployHub(rig, {
      cell,
      agents,
      // The gateways differ only in their distance, which is the least that a relay could tell them apart by.
      tripsMs: range(GATEWAYS).map((index) => (index * cell.tickMs) / 16),
      // Where the links' rates would settle for this crowd, so that its first epoch is like the rest.
      linkRate: Math.max(8, Math.ceil((2 * size) / GATEWAYS)),
    });
    const visit = async (trial: Trial, agent: string): Promise<Visit> => {
      const { workflow, hub, gateway } = trial;
      const requests = await deployment.operators.call('expect', workflow);
      const from = tapClock();
      const gateways = gateway === undefined ? range(GATEWAYS) : [gateway];
      const events = await withClient(deployment, { gateways, hub, agent }, async (client) => {
        await perform(workflow, requests, (peer) => client.transport(gateway ?? gatewayOf(peer, GATEWAYS)), signal);
        await sleep(Math.max(0, from + watchMs - tapClock()), undefined, { signal });
        return client.events.filter(({ at }) => at < from + watchMs);
      });
      return { ...trial, agent, from, to: tapClock(), events };
    };

    const waiting = [...trials];
    const visits: Visit[] = [];
    const takeTurns = async (agent: string): Promise<void> => {
      await sleep(random() * watchMs, undefined, { signal });
      for (let trial = waiting.pop(); trial; trial = waiting.pop()) {
        onProgress(visits.push(await visit(trial, agent)) / trials.length);
      }
    };
    await Promise.all(agents.map((agent) => takeTurns(agent).catch((error) => failed.abort(error))));
    signal.throwIfAborted();
    return { ...(await deployment.operators.call('log')), visits, watchMs };
  } finally {
    await rig.close();
  }
}
