import { checkReplies, Sealer } from '../cells.ts';
import { deploy } from '../deployment.ts';
import { CLIENTS } from '../load.ts';
import { describeLoad, memoryTarget, steadyCost, withCrowd, withFewerIfShed } from '../measure.ts';
import { MiB, residentBytes } from '../proc.ts';
import { atMost, figure, median, type Row, row } from '../rows.ts';
import type { Scenario } from '../scenario.ts';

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
  const clients = await withFewerIfShed(CLIENTS, async (clients) => {
    await steadyCost(bench, { url: relayUrl, clients, shots }, pids);
    return clients;
  });
  const samples: Record<keyof typeof pids, number>[] = [];
  const sampler = setInterval(
    () => samples.push({ gateway: residentBytes(pids.gateway) / MiB, relay: residentBytes(pids.relay) / MiB }),
    (minutes * 60_000) / 100,
  );
  bench.rig.defer(() => clearInterval(sampler));
  // What is shed from here on goes into the note: a busy spell on the machine should not void minutes of samples.
  const load = await withCrowd(relayUrl, clients, (crowd) => crowd.send(shots, minutes * 60));
  checkReplies(shots);
  return (['gateway', 'relay'] as const).flatMap((server) => {
    const sizes = samples.map((sample) => sample[server]);
    const [early, late] = [median(sizes.slice(20, 40)), median(sizes.slice(-20))];
    return [
      growth(server, 100 * (late / early - 1), `${figure(early)} to ${figure(late)} MiB; ${describeLoad(load)}`),
      row(
        `soak.${server}-peak`,
        `${server} memory at its highest in that time`,
        Math.max(...sizes),
        'MiB',
        memoryTarget(clients),
      ),
    ];
  });
};
