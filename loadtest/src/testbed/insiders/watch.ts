/** The experiment for the gateway's observers: what the clients do, and what the gateway writes down of it. */
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { tapClock } from '../../tap/index.ts';
import { groupBy, range } from '../numbers.ts';
import type { GatewayLog, LoggedCall } from '../observe/gateway.ts';
import { type Random, shuffled } from '../random.ts';
import { type Crowd, type CrowdOptions, type OpenedCell, withCrowd } from './crowd.ts';

export interface Script {
  /** Each client makes this many long calls, one after another, each after a random pause. */
  readonly calls: number;
  readonly callMs: number;
  readonly pauseMs: number;
  /** Then half of the clients make this many short ones, and the gateway watches for draws for this long. */
  readonly burstCalls: number;
  readonly watchMs: number;
}

export const SCRIPT: Script = { calls: 3, callMs: 20_000, pauseMs: 3000, burstCalls: 32, watchMs: 55_000 };
/** A burst's calls go this many at a time. */
const BURST_WIDTH = 4;

export function watchCrowd(
  options: CrowdOptions,
  script: Script,
  onProgress: (done: number) => void,
): Promise<GatewayLog & { lateMs: number }> {
  const { size, random, signal, cell } = options;
  if (signal) setMaxListeners(0, signal);
  const everyone = range(size);
  const pause = (): Promise<void> => sleep(random() * script.pauseMs, undefined, { signal });
  return withCrowd(options, async (crowd) => {
    // In rounds, so that the start of a call says nothing of whose call ended before it.
    for (let round = 0; round < script.calls; round++) {
      onProgress(round / (script.calls + 2));
      await Promise.all(everyone.map((index) => pause().then(() => crowd.clients.call('wait', index, script.callMs))));
    }
    onProgress(script.calls / (script.calls + 2));
    const burst = { at: tapClock(), clients: half(size, random) };
    const spend = async (index: number): Promise<void> => {
      await pause();
      for (let i = 0; i < script.burstCalls / BURST_WIDTH; i++) await crowd.clients.call('send', index);
    };
    const bursts = burst.clients.flatMap((index) => range(BURST_WIDTH).map(() => spend(index)));
    await Promise.all([...bursts, sleep(script.watchMs, undefined, { signal })]);
    const { cells, lateMs } = await crowd.disperse();
    return { tickMs: cell.tickMs, burst, lateMs, ...sortOut(cells, crowd) };
  });
}

export function half(size: number, random: Random): number[] {
  return shuffled(random, range(size)).slice(0, size / 2);
}

function sortOut(cells: readonly OpenedCell[], { names, secrets }: Crowd): Pick<GatewayLog, 'calls' | 'draws'> {
  const calls: LoggedCall[] = [];
  const draws = secrets.map((): number[] => []);
  const framed = cells.flatMap(({ at, frame }) => (frame ? [{ at, ...frame }] : []));
  for (const own of groupBy(framed, ({ callId }) => Buffer.from(callId).toString('hex')).values()) {
    const opening = own.find((frame) => frame.opening)?.opening;
    if (!opening) continue;
    const frames = own.map(({ at }) => at);
    draws[secrets.indexOf(Buffer.from(opening.credential).toString())]?.push(...frames);
    if (opening.operation === 'SendStreamingMessage') calls.push({ client: names.indexOf(opening.agent), frames });
  }
  return { calls, draws };
}
