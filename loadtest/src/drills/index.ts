/**
 * Fault drills: real processes on loopback are crowded by one heavy caller, and then killed under steady load.
 * What must never happen is counted from outside, by the agent, the callers and the audit webhook.
 */
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { readRecords } from '@tacet/gateway/audit';
import { openState } from '@tacet/gateway/state';
import { silentLogger } from '@tacet/runtime/log';
import { type Callers, openCallers } from './callers.ts';
import { type Defer, type Deployment, deploy } from './deployment.ts';
import { faultsOf } from './faults.ts';
import { Load, type Phase } from './load.ts';
import { Nuisances, type Slowdown } from './nuisances.ts';
import { until } from './processes.ts';
import { type Figure, type Figures, passes, tally } from './tally.ts';

export { FIGURES } from './tally.ts';

const CALLS_PER_ROUND = 2500;
/** Keys also rotate by themselves. A short drill lasts as long as its restarts, which more work would only slow. */
const PACE = { short: { callEveryMs: 900, keyPeriod: '2m' }, full: { callEveryMs: 150, keyPeriod: '30s' } };
/** How long events and records may still be on their way once the calls have stopped. */
const SETTLE_MS = 45_000;

export interface DrillOptions {
  /** Node's arguments for the `tacet` command. */
  readonly tacet: readonly string[];
  /** The drill goes on until this many calls have been answered and every fault has struck. */
  readonly calls: number;
  /** A control that should fail the drill: Redis loses its last writes when it is killed. */
  readonly lossyRedis?: boolean;
  readonly signal?: AbortSignal;
  readonly onFault?: (name: string, answered: number) => void;
}

export interface DrillReport {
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
  const dir = await mkdtemp(join(tmpdir(), 'tacet-drill-'));
  const undo: (() => unknown)[] = [() => rm(dir, { recursive: true, force: true })];
  const defer: Defer = (step) => undo.unshift(step);
  try {
    const length = calls < CALLS_PER_ROUND ? 'short' : 'full';
    const { callEveryMs, keyPeriod } = PACE[length];
    const deployment = await deploy(dir, tacet, keyPeriod, defer, lossyRedis);
    const callers = await openCallers(dir, deployment, defer);
    const nuisances = new Nuisances(callers, deployment, length);
    const slowdowns = await nuisances.stage((name) => {
      signal?.throwIfAborted();
      onFault?.(name, 0);
    });
    const load = new Load(callers.lanes, callEveryMs, signal);
    defer(() => void load.stop());
    const rounds = Array.from({ length: Math.ceil(calls / CALLS_PER_ROUND) }, (_, round) => round);
    const faults = rounds.flatMap((round) => faultsOf(deployment, round, lossyRedis));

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

    const figures = await settle(deployment, callers, nuisances.stopped, signal);
    const seconds = Math.round((performance.now() - began) / 1000);
    return { passed: passes(figures), answered: load.answered, seconds, figures, phases: load.phases, slowdowns };
  } finally {
    for (const step of undo) await Promise.allSettled([step()]);
  }
}

/** Counts once nothing is missing, or once what is missing has had its time. */
async function settle(
  deployment: Deployment,
  callers: Callers,
  stoppedByOthers: Figure,
  signal?: AbortSignal,
): Promise<Figures> {
  const recordsStored = new Set<string>();
  const { store, close } = await openState(deployment.state, silentLogger);
  try {
    for await (const record of readRecords(store)) recordsStored.add((record as { record_id: string }).record_id);
  } finally {
    await close();
  }
  const count = (): Figures =>
    tally({
      ...callers,
      stoppedByOthers,
      journal: deployment.journal(),
      recordsStored,
      recordsDelivered: deployment.delivered,
    });
  let figures = count();
  await until(() => {
    figures = count();
    return signal?.aborted || figures.eventsLost.count + figures.recordsLost.count === 0;
  }, SETTLE_MS);
  signal?.throwIfAborted();
  return figures;
}
