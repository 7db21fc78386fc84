import { checkReplies, Sealer } from '../cells.ts';
import { deploy } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { CLIENTS } from '../load.ts';
import { type Cost, describeLoad, steadyCost } from '../measure.ts';
import { startNginx } from '../nginx.ts';
import { MiB, residentBytes } from '../proc.ts';
import { atMost, figure, rise, row, under } from '../rows.ts';
import type { Scenario } from '../scenario.ts';

/** What an idle covered client costs the gateway and the relay, and nginx in the relay's place. */
export const cover: Scenario = async (bench) => {
  const { relayUrl, gatewayUrl, pids, period } = await deploy(bench, 'required');
  const sealer = new Sealer(period);
  const costAt = async (url: string, clients: number, relay = pids.relay): Promise<Cost<'gateway' | 'relay'>> => {
    const shots = sealer.cover();
    const cost = await steadyCost(bench, { url, clients, shots }, { ...pids, relay });
    checkReplies(shots);
    return cost;
  };
  const ours = await costAt(relayUrl, CLIENTS);
  const memory = { gateway: residentBytes(pids.gateway) / MiB, relay: residentBytes(pids.relay) / MiB };
  const { gateway, relay } = ours.micros;
  const trunked = await floorRow('cover.gateway', 'gateway CPU per cover cell, through our relay', gateway, {
    target: atMost(3),
    note: describeLoad(ours),
  });
  const few = await costAt(relayUrl, CLIENTS / 10);
  const nginx = await startNginx(bench.rig, gatewayUrl);
  const theirs = nginx && (await costAt(nginx.url, CLIENTS, nginx.pid));

  const posted = ['cover.posted', 'gateway CPU per cover cell, posted by nginx'] as const;
  return [
    trunked,
    theirs
      ? await floorRow(...posted, theirs.micros.gateway, { note: describeLoad(theirs) })
      : row(...posted, null, '× X25519', { note: 'install nginx' }),
    row('cover.relay', 'relay CPU per cell', theirs ? relay / theirs.micros.relay : null, '× nginx', {
      target: atMost(2),
      note: `${figure(relay)} µs; ${theirs ? `nginx ${figure(theirs.micros.relay)} µs` : 'install nginx'}`,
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
