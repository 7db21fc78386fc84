import { checkReplies, Sealer } from '../cells.ts';
import { type Deployment, deploy } from '../deployment.ts';
import type { Shot } from '../load.ts';
import { costOf, describeLoad, steadyCost, withCrowd } from '../measure.ts';
import { startNginx } from '../nginx.ts';
import { residentBytes } from '../proc.ts';
import { benchError } from '../rig.ts';
import { atLeast, atMost, figure, median, type Row, row, under } from '../rows.ts';
import type { Bench, Scenario } from '../scenario.ts';

export const CLIENTS = 500;
const MiB = 1024 * 1024;
const REPLIES = 'tacet_gateway_replies_total';
const LATE_REPLIES = 'tacet_gateway_late_replies_total{over_ms="10"}';

/** What an idle covered client costs the gateway and the relay, and nginx in the relay's place. */
export const cover: Scenario = async (bench) => {
  const { relayUrl, gatewayUrl, pids, period } = await deploy(bench, 'required');
  const shots = new Sealer(period).cover();
  const ours = await steadyCost(bench, { url: relayUrl, clients: CLIENTS, shots }, pids);
  const memory = { gateway: residentBytes(pids.gateway) / MiB, relay: residentBytes(pids.relay) / MiB };
  checkReplies(shots);
  const few = await steadyCost(bench, { url: relayUrl, clients: CLIENTS / 10, shots }, pids);
  const nginx = await startNginx(bench.rig, gatewayUrl);
  const theirs =
    nginx && (await steadyCost(bench, { url: nginx.url, clients: CLIENTS, shots }, { ...pids, relay: nginx.pid }));

  const { gateway, relay } = ours.micros;
  const withNginx = (note: (cost: NonNullable<typeof theirs>) => string): string =>
    theirs ? note(theirs) : 'install nginx';
  return [
    row('cover.gateway', 'gateway CPU per cover cell, through our relay', gateway / bench.floorMicros, '× X25519', {
      target: atMost(3),
      note: `${figure(gateway)} µs at ${describeLoad(ours)}`,
    }),
    row(
      'cover.posted',
      'gateway CPU per cover cell, posted by nginx',
      theirs ? theirs.micros.gateway / bench.floorMicros : null,
      '× X25519',
      {
        note: withNginx((cost) => `${figure(cost.micros.gateway)} µs at ${describeLoad(cost)}`),
      },
    ),
    row('cover.relay', 'relay CPU per cell', theirs ? relay / theirs.micros.relay : null, '× nginx', {
      target: atMost(2),
      note: `${figure(relay)} µs; ${withNginx((cost) => `nginx ${figure(cost.micros.relay)} µs`)}`,
    }),
    row('cover.memory', `gateway memory with ${CLIENTS} covered clients`, memory.gateway, 'MiB', {
      target: under(200),
    }),
    row('cover.relay-memory', `relay memory with ${CLIENTS} covered clients`, memory.relay, 'MiB', {
      target: under(200),
    }),
    rise('cover.clients', `from ${CLIENTS / 10} to ${CLIENTS} clients`, few.micros.gateway, gateway),
  ];
};

export function rise(id: string, change: string, before: number, after: number, per = 'cell'): Row {
  return row(id, `rise in gateway CPU per ${per}, ${change}`, 100 * (after / before - 1), '%', {
    target: atMost(20),
    note: `${figure(before)} to ${figure(after)} µs`,
  });
}

interface Trial {
  readonly clients: number;
  /** The share of cells that were shed, or whose reply left more than 10 ms late. */
  readonly bad: number;
  readonly cores: number;
}

/** The most clients that a gateway serves on time, found by trying: up from the target, or else down from it. */
export const capacity: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'required');
  const shots = new Sealer(deployment.period).cover();
  const onTime = (trial: Trial): boolean => trial.bad <= 0.01;
  const first = await tryClients(bench, deployment, shots, CLIENTS, bench.warmSeconds);
  let best = onTime(first) ? first : undefined;
  const steps = best ? [750, 1000, 1500] : [350, 200, 100];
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
        target: atLeast(CLIENTS),
        note: best ? `${best.clients} clients kept ${figure(best.cores)} cores busy` : 'late at every load tried',
      },
    ),
    row('capacity.late', `cells shed or answered over 10 ms late, with ${CLIENTS} clients`, 100 * first.bad, '%', {
      target: atMost(1),
    }),
  ];
};

function tryClients(
  bench: Bench,
  deployment: Deployment,
  shots: readonly Shot[],
  clients: number,
  warmSeconds: number,
): Promise<Trial> {
  const punctual = async (): Promise<number> => {
    const metrics = await deployment.metrics();
    const [replies, late] = [metrics.get(REPLIES), metrics.get(LATE_REPLIES)];
    if (replies === undefined || late === undefined) throw benchError(`The gateway reports no ${LATE_REPLIES}.`);
    return replies - late;
  };
  return withCrowd(deployment.relayUrl, clients, async (crowd) => {
    await crowd.send(shots, warmSeconds);
    const before = await punctual();
    const { sent, answered, seconds, micros } = await costOf(deployment.pids, () => crowd.send(shots, bench.seconds));
    const good = Math.min(answered, (await punctual()) - before);
    // A generator that fell behind offered less than this many clients would.
    const offered = Math.max(sent, (seconds - 0.05) * crowd.cellsPerSecond);
    return { clients, bad: 1 - good / offered, cores: (micros.gateway * answered) / seconds / 1e6 };
  });
}

/** Whether memory stays flat. The first fifth is left out, while heaps find their size. */
export const soak: Scenario = async (bench) => {
  const minutes = bench.soakMinutes;
  const growth = (server: string, percent: number | null, note: string): Row =>
    row(`soak.${server}`, `${server} memory growth over ${minutes ?? 10} minutes`, percent, '%', {
      target: atMost(5),
      note,
    });
  if (!minutes) return [growth('gateway', null, 'give --soak 10')];

  const { relayUrl, pids, period } = await deploy(bench, 'required');
  const shots = new Sealer(period).cover();
  const samples: Record<keyof typeof pids, number>[] = [];
  const sampler = setInterval(
    () => samples.push({ gateway: residentBytes(pids.gateway) / MiB, relay: residentBytes(pids.relay) / MiB }),
    (minutes * 60_000) / 100,
  );
  bench.rig.onClose(() => clearInterval(sampler));
  const load = await withCrowd(relayUrl, CLIENTS, (crowd) => crowd.send(shots, minutes * 60));
  return (['gateway', 'relay'] as const).map((server) => {
    const sizes = samples.map((sample) => sample[server]);
    const [early, late] = [median(sizes.slice(20, 40)), median(sizes.slice(-20))];
    const note = `${figure(early)} to ${figure(late)} MiB, at most ${figure(Math.max(...sizes))}; ${describeLoad(load)}`;
    return growth(server, 100 * (late / early - 1), note);
  });
};
