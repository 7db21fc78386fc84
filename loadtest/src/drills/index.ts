/**
 * Fault drills: real processes on loopback are crowded by one heavy caller, and then killed under steady load.
 * What must never happen is counted from outside, by the agent, the callers and the audit webhook.
 */
import { readRecords } from '@tacet/gateway/audit';
import { openState } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { Rig } from '../rig/index.ts';
import { type CommandLine, until } from '../rig/processes.ts';
import { type Callers, openCallers } from './callers.ts';
import { cheapCaller } from './cheap-callers.ts';
import { faultsOf } from './faults.ts';
import { type DrillFleet, startFleet } from './fleet.ts';
import { HeavyCaller, type Slowdown } from './heavy-use.ts';
import { Load, type MakeCall, type Phase } from './load.ts';
import { type Figure, type Figures, passes, tally } from './tally.ts';

export { FIGURES } from './tally.ts';

const CALLS_PER_ROUND = 2500;
const LONG_CALLS = 25_000;
const MAX_ROUNDS = 3;
/** One cheap caller for each so many calls, up to about what two cores can serve. */
const CHEAP_CALLERS = { perCalls: 2500, most: 40 };
/**
 * After a retirement, calls wait for a quarter of a key period, up to the default's minute, and then for 96 ticks.
 * A short drill's period is no shorter because tokens end with it, and callers under cover replace them slowly.
 * A full drill has the shortest period that gives the whole minute, so that keys also rotate while it runs.
 * A long one has slow lanes, whose cover would otherwise take a third of the machine from its calls.
 */
const PACE = {
  short: { callEveryMs: 900, keyPeriod: '1m', tick: 100 },
  full: { callEveryMs: 150, keyPeriod: '4m', tick: 100 },
  long: { callEveryMs: 150, keyPeriod: '4m', tick: 250 },
};
/** How long events and records may still be on their way once the calls have stopped. */
const SETTLE_MS = 45_000;

interface DrillOptions {
  /** How to run `tacet`. */
  readonly tacet: CommandLine;
  /** The drill goes on until this many calls have been answered and every fault has struck. */
  readonly calls: number;
  /** A control that should fail the drill: Redis loses its last writes when it is killed. */
  readonly lossyRedis?: boolean;
  readonly signal?: AbortSignal;
  readonly onFault?: (name: string, answered: number) => void;
}

interface DrillReport {
  /** Every figure is zero, and had a chance not to be. */
  readonly passed: boolean;
  readonly answered: number;
  readonly seconds: number;
  readonly figures: Figures;
  readonly phases: readonly Phase[];
  readonly slowdowns: readonly Slowdown[];
}

export async function runDrill({
  tacet,
  calls,
  lossyRedis = false,
  signal,
  onFault,
}: DrillOptions): Promise<DrillReport> {
  const began = performance.now();
  const rig = new Rig('drill');
  try {
    const length = calls < CALLS_PER_ROUND ? 'short' : 'full';
    const { callEveryMs, ...timings } = PACE[calls < LONG_CALLS ? length : 'long'];
    const fleet = await startFleet(rig, { tacet, ...timings, redisMayLoseWrites: lossyRedis });
    const callers = await openCallers(rig, fleet);
    const heavy = new HeavyCaller(callers, fleet, length);
    const slowdowns = await heavy.stage((name) => {
      signal?.throwIfAborted();
      onFault?.(name, 0);
    });
    const count = Math.min(CHEAP_CALLERS.most, Math.ceil(calls / CHEAP_CALLERS.perCalls));
    const cheap = new Array<MakeCall>(count).fill(cheapCaller(fleet, callers.raw.coverLink, callers.ordered));
    const load = new Load([...callers.repeated, ...cheap], callEveryMs, signal);
    rig.defer(() => void load.stop());
    const faults = Array.from({ length: Math.min(MAX_ROUNDS, Math.ceil(calls / CALLS_PER_ROUND)) }, (_, round) =>
      faultsOf(fleet, { round, short: length === 'short', lossyRedis }),
    ).flat();

    await load.recovered();
    for (const [index, { name, strike }] of faults.entries()) {
      await load.reach((calls * (index + 1)) / (faults.length + 1));
      const afterwards = await callers.straddle();
      onFault?.(name, load.answered);
      load.begin(name);
      await strike();
      await load.recovered();
      await afterwards();
    }
    await load.reach(calls);
    await load.stop();

    const figures = await settle(fleet, callers, heavy.stopped, signal);
    const seconds = Math.round((performance.now() - began) / 1000);
    return { passed: passes(figures), answered: load.answered, seconds, figures, phases: load.phases, slowdowns };
  } finally {
    await rig.close();
  }
}

/** Counts once nothing is missing, or once what is missing has had its time. */
async function settle(
  fleet: DrillFleet,
  callers: Callers,
  stoppedByOthers: Figure,
  signal?: AbortSignal,
): Promise<Figures> {
  const recordsStored = new Set<string>();
  const { store, close } = await openState(fleet.state, silentLogger);
  try {
    for await (const record of readRecords(store)) recordsStored.add((record as { record_id: string }).record_id);
  } finally {
    await close();
  }
  const count = (): Figures =>
    tally({
      ...callers,
      stoppedByOthers,
      journal: fleet.journal(),
      recordsStored,
      recordsDelivered: fleet.delivered,
    });
  let figures = count();
  await until(() => {
    figures = count();
    return signal?.aborted || figures.eventsLost.count + figures.recordsLost.count === 0;
  }, SETTLE_MS);
  signal?.throwIfAborted();
  return figures;
}
