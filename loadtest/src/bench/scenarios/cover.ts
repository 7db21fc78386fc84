import type { KemName } from '@tacet/shared/ohttp';
import { loopbackCertificate } from '../../rig/certificate.ts';
import { startNginx } from '../../rig/nginx.ts';
import { checkReplies, Sealer } from '../cells.ts';
import { deploy, type Setup } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { CLIENTS } from '../load.ts';
import { type Cost, describeLoad, memoryTarget, steadyCost, withFewerIfShed } from '../measure.ts';
import { MiB, residentBytes } from '../proc.ts';
import { atMost, figure, type Row, rise, row, type Target } from '../rows.ts';
import type { Bench, Scenario } from '../scenario.ts';

const POSTED = ['cover.posted', 'gateway CPU per cover cell, posted by nginx'] as const;

/** What an idle covered client costs the gateway, behind our relay and behind nginx. */
export const cover: Scenario = async (bench) => {
  const { relayUrl, gatewayUrl, pids, period } = await deploy(bench, 'required');
  const nginx = await startNginx(bench.rig, gatewayUrl);
  const sealer = new Sealer(period);
  const costAt = async (url: string, clients: number): Promise<Cost<'gateway' | 'relay'>> => {
    const shots = sealer.cover();
    const cost = await steadyCost(bench, { url, clients, shots }, pids);
    checkReplies(shots);
    return cost;
  };

  const [clients, ours] = await withFewerIfShed(
    CLIENTS,
    async (count) => [count, await costAt(relayUrl, count)] as const,
  );
  const memory = row(
    'cover.memory',
    `gateway memory with ${clients} covered clients`,
    residentBytes(pids.gateway) / MiB,
    'MiB',
    memoryTarget(clients),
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

  // Posted cells cost the gateway more, so it may carry fewer of them.
  const posted = nginx && (await withFewerIfShed(clients, (count) => costAt(nginx.url, count)));
  const postedRow = posted && (await floorRow(...POSTED, posted.micros.gateway, { note: describeLoad(posted) }));
  const few = await costAt(relayUrl, CLIENTS / 10);
  const light = await floorRow(
    'cover.light',
    `gateway CPU per cover cell, ${CLIENTS / 10} clients`,
    few.micros.gateway,
    {
      note: describeLoad(few),
    },
  );

  return [
    trunked,
    light,
    postedRow ?? row(...POSTED, null, '× X25519', { note: 'install nginx' }),
    memory,
    rise('cover.clients', `from ${CLIENTS / 10} to ${clients} clients`, few.micros.gateway, ours.micros.gateway),
  ];
};

export const tls: Scenario = async (bench) =>
  coverWith(bench, 'tls.gateway', 'TLS from the relay', { certificate: await loopbackCertificate() });

export const workers: Scenario = (bench) => coverWith(bench, 'workers.gateway', 'two workers', { workers: 2 });

/** What X-Wing adds to a cover cell, under the same load. */
export const xWing: Scenario = async (bench) => {
  const start = async (
    kem: KemName,
  ): Promise<{ bytes: number; cost(clients: number): Promise<Cost<'gateway' | 'relay'>> }> => {
    const { relayUrl: url, pids, period } = await deploy(bench, 'off', 'agent', { kem });
    return {
      bytes: period.cell.up + period.cell.down,
      async cost(clients): Promise<Cost<'gateway' | 'relay'>> {
        const shots = new Sealer(period).cover();
        const cost = await steadyCost(bench, { url, clients, shots }, pids);
        checkReplies(shots);
        return cost;
      },
    };
  };
  const [classical, hybrid] = [await start('x25519'), await start('x-wing')];
  const [after, before] = await withFewerIfShed(
    CLIENTS,
    async (clients) => [await hybrid.cost(clients), await classical.cost(clients)] as const,
  );
  const ratio = (party: 'gateway' | 'relay', target?: Target): Row =>
    row(
      `x-wing.${party}`,
      `${party} CPU per cover cell with X-Wing`,
      after.micros[party] / before.micros[party],
      '× with X25519',
      {
        ...(target && { target }),
        note: `${figure(after.micros[party])} against ${figure(before.micros[party])} µs, ${describeLoad(after)}`,
      },
    );
  return [
    ratio('gateway', atMost(2.5)),
    ratio('relay'),
    row('x-wing.bytes', 'bytes of a cell with X-Wing, both ways', hybrid.bytes / classical.bytes, '× with X25519'),
  ];
};

async function coverWith(bench: Bench, id: string, what: string, setup: Setup): Promise<Row[]> {
  const { relayUrl: url, pids, period } = await deploy(bench, 'required', 'agent', setup);
  const shots = new Sealer(period).cover();
  const cost = await withFewerIfShed(CLIENTS, (clients) => steadyCost(bench, { url, clients, shots }, pids));
  checkReplies(shots);
  const note = `${describeLoad(cost)}, in ${figure(residentBytes(pids.gateway) / MiB)} MiB`;
  return [await floorRow(id, `gateway CPU per cover cell, with ${what}`, cost.micros.gateway, { note })];
}
