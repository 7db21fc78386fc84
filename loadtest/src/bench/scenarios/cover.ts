import { checkReplies, Sealer } from '../cells.ts';
import { deploy } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { CLIENTS } from '../load.ts';
import { type Cost, describeLoad, memoryTarget, steadyCost, withFewerIfShed } from '../measure.ts';
import { startNginx } from '../nginx.ts';
import { MiB, residentBytes } from '../proc.ts';
import { atMost, figure, rise, row } from '../rows.ts';
import type { Scenario } from '../scenario.ts';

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

  return withFewerIfShed(CLIENTS, async (clients) => {
    const ours = await costAt(relayUrl, clients);
    const memory = (['gateway', 'relay'] as const).map((server) =>
      row(
        server === 'gateway' ? 'cover.memory' : 'cover.relay-memory',
        `${server} memory with ${clients} covered clients`,
        residentBytes(pids[server]) / MiB,
        'MiB',
        memoryTarget(clients),
      ),
    );
    const { gateway, relay } = ours.micros;
    const trunked = await floorRow('cover.gateway', 'gateway CPU per cover cell, through our relay', gateway, {
      target: atMost(3),
      note: describeLoad(ours),
    });
    const theirs = nginx && (await costAt(nginx.url, clients, nginx.pid));
    const posted = ['cover.posted', 'gateway CPU per cover cell, posted by nginx'] as const;
    const postedRow = theirs
      ? await floorRow(...posted, theirs.micros.gateway, { note: describeLoad(theirs) })
      : row(...posted, null, '× X25519', { note: 'install nginx' });
    const few = await costAt(relayUrl, CLIENTS / 10);

    return [
      trunked,
      postedRow,
      row('cover.relay', 'relay CPU per cell', theirs ? relay / theirs.micros.relay : null, '× nginx', {
        target: atMost(2),
        note: `${figure(relay)} µs; ${theirs ? `nginx ${figure(theirs.micros.relay)} µs` : 'install nginx'}`,
      }),
      ...memory,
      rise('cover.clients', `from ${CLIENTS / 10} to ${clients} clients`, few.micros.gateway, gateway),
    ];
  });
};
