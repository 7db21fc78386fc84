import { startNginx } from '../../rig/nginx.ts';
import { checkReplies, Sealer } from '../cells.ts';
import { deploy } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { CLIENTS } from '../load.ts';
import { type Cost, describeLoad, memoryTarget, steadyCost, withFewerIfShed } from '../measure.ts';
import { MiB, residentBytes } from '../proc.ts';
import { atMost, figure, rise, row } from '../rows.ts';
import type { Scenario } from '../scenario.ts';

const POSTED = ['cover.posted', 'gateway CPU per cover cell, posted by nginx'] as const;

/** What an idle covered client costs the gateway and the relay, and nginx in the relay's place. */
export const cover: Scenario = async (bench) => {
  const { relayUrl, gatewayUrl, pids, period } = await deploy(bench, 'required');
  const nginx = await startNginx(bench.rig, gatewayUrl);
  const sealer = new Sealer(period);
  const costAt = async (url: string, clients: number, relay = pids.relay): Promise<Cost<'gateway' | 'relay'>> => {
    const shots = sealer.cover();
    const cost = await steadyCost(bench, { url, clients, shots }, { ...pids, relay });
    checkReplies(shots);
    return cost;
  };

  const [clients, ours] = await withFewerIfShed(
    CLIENTS,
    async (count) => [count, await costAt(relayUrl, count)] as const,
  );
  const memory = (['gateway', 'relay'] as const).map((server) =>
    row(
      server === 'gateway' ? 'cover.memory' : 'cover.relay-memory',
      `${server} memory with ${clients} covered clients`,
      residentBytes(pids[server]) / MiB,
      'MiB',
      memoryTarget(clients),
    ),
  );
  const trunked = await floorRow(
    'cover.gateway',
    'gateway CPU per cover cell, through our relay',
    ours.micros.gateway,
    {
      target: atMost(3),
      note: describeLoad(ours),
    },
  );

  // Posted cells cost the gateway more, so it may carry fewer of them. The two relays are compared at one load.
  const pair =
    nginx &&
    (await withFewerIfShed(clients, async (count) => {
      const theirs = await costAt(nginx.url, count, nginx.pid);
      const postedRow = await floorRow(...POSTED, theirs.micros.gateway, { note: describeLoad(theirs) });
      const { relay } = (count === clients ? ours : await costAt(relayUrl, count)).micros;
      return {
        postedRow,
        ratio: relay / theirs.micros.relay,
        note: `${figure(relay)} µs; nginx ${figure(theirs.micros.relay)} µs, with ${count} clients`,
      };
    }));
  const few = await costAt(relayUrl, CLIENTS / 10);

  return [
    trunked,
    pair?.postedRow ?? row(...POSTED, null, '× X25519', { note: 'install nginx' }),
    row('cover.relay', 'relay CPU per cell', pair?.ratio ?? null, '× nginx', {
      target: atMost(2),
      note: pair?.note ?? `${figure(ours.micros.relay)} µs; install nginx`,
    }),
    ...memory,
    rise('cover.clients', `from ${CLIENTS / 10} to ${clients} clients`, few.micros.gateway, ours.micros.gateway),
  ];
};
