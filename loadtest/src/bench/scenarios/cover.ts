import { loopbackCertificate } from '../../rig/certificate.ts';
import { startNginx } from '../../rig/nginx.ts';
import { checkReplies, Sealer } from '../cells.ts';
import { type Deployment, deploy, type Setup } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { CLIENTS } from '../load.ts';
import { type Cost, describeLoad, memoryTarget, steadyCost, withFewerIfShed } from '../measure.ts';
import { MiB, residentBytes } from '../proc.ts';
import { atMost, figure, type Row, rise, row, type Target } from '../rows.ts';
import type { Bench, Scenario } from '../scenario.ts';

const POSTED = ['cover.posted', 'gateway CPU per cover cell, posted by nginx'] as const;

type CoverCost = Cost<'gateway' | 'relay'>;

/** Each measurement seals its own cells, since a cell's reply can be opened only once. */
async function coverCost(
  bench: Bench,
  { relayUrl, pids, period }: Deployment,
  clients: number,
  url = relayUrl,
): Promise<CoverCost> {
  const shots = new Sealer(period).cover();
  const cost = await steadyCost(bench, { url, clients, shots }, pids);
  checkReplies(shots);
  return cost;
}

/** What an idle covered client costs the gateway, behind our relay and behind nginx. */
export const cover: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'required');
  const { relayUrl, gatewayUrl, pids } = deployment;
  const nginx = await startNginx(bench.rig, gatewayUrl);
  const costAt = (url: string, clients: number): Promise<CoverCost> => coverCost(bench, deployment, clients, url);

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
  const classical = await deploy(bench, 'off', 'agent', { kem: 'x25519' });
  const hybrid = await deploy(bench, 'off', 'agent', { kem: 'x-wing' });
  const bytesOf = ({ period: { cell } }: Deployment): number => cell.up + cell.down;
  const [after, before] = await withFewerIfShed(
    CLIENTS,
    async (clients) => [await coverCost(bench, hybrid, clients), await coverCost(bench, classical, clients)] as const,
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
    row(
      'x-wing.bytes',
      'bytes of a cell with X-Wing, both ways',
      bytesOf(hybrid) / bytesOf(classical),
      '× with X25519',
    ),
  ];
};

async function coverWith(bench: Bench, id: string, what: string, setup: Setup): Promise<Row[]> {
  const deployment = await deploy(bench, 'required', 'agent', setup);
  const cost = await withFewerIfShed(CLIENTS, (clients) => coverCost(bench, deployment, clients));
  const note = `${describeLoad(cost)}, in ${figure(residentBytes(deployment.pids.gateway) / MiB)} MiB`;
  return [await floorRow(id, `gateway CPU per cover cell, with ${what}`, cost.micros.gateway, { note })];
}
