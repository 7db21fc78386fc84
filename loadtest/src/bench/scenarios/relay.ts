import { loopbackCertificate } from '../../rig/certificate.ts';
import { startNginx } from '../../rig/nginx.ts';
import { checkReplies, Sealer } from '../cells.ts';
import { deploy, startRelayProcess } from '../deployment.ts';
import { CLIENTS } from '../load.ts';
import { steadyCost, withFewerIfShed } from '../measure.ts';
import { MiB, residentBytes } from '../proc.ts';
import { atMost, figure, type Row, row } from '../rows.ts';
import type { Scenario } from '../scenario.ts';

/** Our relay beside nginx at one load, each reached as our client would reach it, without TLS and with it. */
export const relay: Scenario = async (bench) => {
  const { rig } = bench;
  const { relayUrl, gatewayUrl, pids, period } = await deploy(bench, 'required');
  const sealer = new Sealer(period);
  const { cert: ca, key } = await loopbackCertificate();
  const tls = { tlsCert: rig.file('cert.pem', ca), tlsKey: rig.file('key.pem', key) };

  const microsOf = async ({ url, pid }: { url: string; pid: number }, clients: number): Promise<number> => {
    const shots = sealer.cover();
    const { micros } = await steadyCost(bench, { url, clients, shots, ca }, { relay: pid });
    checkReplies(shots);
    return micros.relay;
  };

  const rows: Row[] = [];
  for (const secure of [false, true]) {
    const [id, how] = secure ? ['relay.tls', ', with TLS'] : ['relay.plain', ''];
    const ours = secure
      ? await startRelayProcess(bench, { port: 0, gateway: gatewayUrl, ...tls })
      : { url: relayUrl, pid: pids.relay };
    const nginx = await startNginx(rig, gatewayUrl, secure ? tls : undefined);
    const full = await withFewerIfShed(CLIENTS, async (clients) => ({
      clients,
      micros: await microsOf(ours, clients),
    }));
    const memory = residentBytes(ours.pid) / MiB;
    // Posted cells cost the gateway more, so it may carry fewer of them. The two relays are compared at one load.
    const { clients, theirs, micros } = await withFewerIfShed(full.clients, async (clients) => ({
      clients,
      theirs: nginx && (await microsOf(nginx, clients)),
      micros: clients === full.clients ? full.micros : await microsOf(ours, clients),
    }));
    const beside = theirs ? `nginx ${figure(theirs)} µs, with ${clients} clients` : 'install nginx';
    rows.push(
      row(id, `relay CPU per cell${how}`, theirs ? micros / theirs : null, '× nginx', {
        target: atMost(0.7),
        note: `${figure(micros)} µs; ${beside}`,
      }),
      row(
        `${id}-memory`,
        `relay memory with ${full.clients} covered clients${how}`,
        memory,
        'MiB',
        full.clients === CLIENTS ? { target: atMost(150) } : { note: `this machine could not carry ${CLIENTS}` },
      ),
    );
  }
  return rows;
};
