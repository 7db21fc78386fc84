import { Sealer } from '../cells.ts';
import { type Deployment, deploy, REPLIES } from '../deployment.ts';
import { CLIENTS, IN_TIME_MS, type Shot } from '../load.ts';
import { costOf, withCrowd } from '../measure.ts';
import { atLeast, atMost, figure, row } from '../rows.ts';
import { type Bench, benchError, type Scenario } from '../scenario.ts';

const LATE_REPLIES = 'tacet_gateway_late_replies_total{over_ms="10"}';

interface CapacityTrial {
  readonly clients: number;
  /** The share of cells that were shed, or whose reply left more than 10 ms late by the gateway's own count. */
  readonly leftLate: number;
  /** The same as clients see it. The gateway's clock starts when it reads a cell, and so misses any queue before it. */
  readonly cameLate: number;
  readonly cores: number;
}

/** The most clients that a gateway serves on time, found by trying: up from the target, or else down from it. */
export const capacity: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'required');
  const shots = new Sealer(deployment.period).cover();
  const onTime = (trial: CapacityTrial): boolean => Math.max(trial.leftLate, trial.cameLate) <= 0.01;
  const first = await tryClients(bench, deployment, shots, CLIENTS, bench.warmSeconds);
  let best = onTime(first) ? first : undefined;
  const steps = best ? [800, 1100, 1500] : [350, 200, 100];
  for (const clients of bench.quick ? steps.slice(-1) : steps) {
    const trial = await tryClients(bench, deployment, shots, clients, 1);
    if (onTime(trial)) best = trial;
    if (onTime(trial) !== onTime(first)) break;
  }
  return [
    row(
      'capacity.clients',
      'covered clients per gateway core, 99% of replies under 10 ms late',
      best ? best.clients / Math.max(1, best.cores) : 0,
      'clients',
      {
        target: atLeast(800),
        note: best ? `${best.clients} clients kept ${figure(best.cores)} cores busy` : 'late at every load tried',
      },
    ),
    row('capacity.late', `cells shed or answered over 10 ms late, with ${CLIENTS} clients`, 100 * first.leftLate, '%', {
      target: atMost(1),
    }),
    row('capacity.seen', `the same, as clients see it`, 100 * first.cameLate, '%', {
      target: atMost(1),
      note: `not back ${IN_TIME_MS} ms after they were due to be sent, with the relay and the load on this machine`,
    }),
  ];
};

function tryClients(
  bench: Bench,
  deployment: Deployment,
  shots: readonly Shot[],
  clients: number,
  warmSeconds: number,
): Promise<CapacityTrial> {
  const punctual = async (): Promise<number> => {
    const metrics = await deployment.metrics();
    const [replies, late] = [metrics.get(REPLIES), metrics.get(LATE_REPLIES)];
    if (replies === undefined || late === undefined) throw benchError(`The gateway reports no ${LATE_REPLIES}.`);
    return replies - late;
  };
  return withCrowd(deployment.relayUrl, clients, async (crowd) => {
    await crowd.send(shots, warmSeconds);
    const before = await punctual();
    const { sent, answered, inTime, seconds, micros } = await costOf(deployment.pids, () =>
      crowd.send(shots, bench.seconds),
    );
    const good = Math.min(answered, (await punctual()) - before);
    // A generator that fell behind offered less than this many clients would.
    const offered = Math.max(sent, (seconds - 0.05) * crowd.cellsPerSecond);
    return {
      clients,
      leftLate: 1 - good / offered,
      cameLate: 1 - inTime / offered,
      cores: (micros.gateway * answered) / seconds / 1e6,
    };
  });
}
