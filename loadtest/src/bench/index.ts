/**
 * Measures what tacet costs. Servers run as separate processes on loopback under an open-loop load, and their CPU
 * time and memory are read from /proc. Targets are ratios within one run, since machines and rounds differ.
 */
import { availableParallelism, cpus, loadavg } from 'node:os';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { Rig } from '../rig/index.ts';
import { x25519Floor } from './floor.ts';
import { cpuMicros } from './proc.ts';
import { type Row, row } from './rows.ts';
import { type BenchOptions, checkRunning, type Scenario } from './scenario.ts';
import { calls, redis } from './scenarios/calls.ts';
import { capacity } from './scenarios/capacity.ts';
import { chain, tokens } from './scenarios/checks.ts';
import { clientCpu, latency } from './scenarios/client.ts';
import { cover, tls, workers, xWing } from './scenarios/cover.ts';
import { hub } from './scenarios/hub.ts';
import { mls } from './scenarios/mls.ts';
import { mailboxes, openCalls, streams } from './scenarios/open-calls.ts';
import { callOverload, overload } from './scenarios/overload.ts';
import { peer } from './scenarios/peer.ts';
import { audit, recordLog } from './scenarios/records.ts';
import { relay } from './scenarios/relay.ts';
import { soak } from './scenarios/soak.ts';

export { figure, type Row } from './rows.ts';
export type { BenchOptions };

const SCENARIOS = new Map<string, Scenario>(
  Object.entries({
    cover,
    relay,
    hub,
    peer,
    tls,
    workers,
    'x-wing': xWing,
    capacity,
    calls,
    redis,
    client: clientCpu,
    latency,
    mls,
    streams,
    'open-calls': openCalls,
    mailboxes,
    tokens,
    chain,
    'record-log': recordLog,
    audit,
    overload,
    'call-overload': callOverload,
    soak,
  }),
);

export interface BenchReport {
  readonly machine: {
    readonly cpu: string;
    readonly cores: number;
    readonly node: string;
    readonly loadAtStart: number;
  };
  readonly quick: boolean;
  readonly rows: readonly Row[];
  /** Scenarios that broke off, and so have no rows. */
  readonly failures: readonly { readonly scenario: string; readonly cause: string }[];
}

export async function runBench(options: BenchOptions): Promise<BenchReport> {
  const { only = [...SCENARIOS.keys()], quick = false } = options;
  const unknown = only.find((name) => !SCENARIOS.has(name));
  if (unknown !== undefined) {
    throw new TacetError(
      'CONFIG_ERROR',
      `There is no scenario ${unknown}. Choose from ${[...SCENARIOS.keys()].join(', ')}.`,
    );
  }
  if (cpuMicros(process.pid) === 0) {
    throw new TacetError(
      'BENCH_FAILED',
      "The benchmark reads CPU time from Linux's /proc/PID/schedstat, which is not here.",
    );
  }
  const machine = {
    cpu: cpus()[0]?.model ?? 'unknown',
    cores: availableParallelism(),
    node: process.version,
    loadAtStart: loadavg()[0] ?? 0,
  };
  const timing = quick ? { warmSeconds: 1, seconds: 1 } : { warmSeconds: 6, seconds: 3 };
  const rows = [row('floor', 'one X25519 operation, at the start', await x25519Floor(), 'µs')];
  const failures: BenchReport['failures'][number][] = [];
  for (const [scenario, run] of SCENARIOS) {
    if (!only.includes(scenario) || (scenario === 'peer' && !options.peer)) continue;
    options.onProgress?.(scenario);
    const rig = new Rig('bench');
    try {
      const measured = await run({ ...options, ...timing, rig });
      checkRunning(rig);
      rows.push(...measured);
    } catch (error) {
      failures.push({ scenario, cause: messageOf(error) });
    } finally {
      await rig.close();
    }
  }
  return { machine, quick, rows, failures };
}
