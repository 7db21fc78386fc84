import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Frame } from '@tacet/shared/call';
import { Limits, MediaType, TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkReply, encodeTrunkCell } from '@tacet/shared/trunk';
import { WebSocket } from 'ws';
import { checkReplies, Sealer, sendFrame } from '../cells.ts';
import { type Deployment, deploy } from '../deployment.ts';
import type { Shot } from '../load.ts';
import { describeLoad, withCrowd } from '../measure.ts';
import { peakResidentBytes } from '../proc.ts';
import { benchError } from '../rig.ts';
import { atLeast, figure, quantile, row, under } from '../rows.ts';
import type { Bench, Scenario } from '../scenario.ts';

const MiB = 1024 * 1024;
const RECOVERY_MS = 60_000;

/** More cells than either server can take, then slow senders, half-open calls and garbage, then an ordinary call. */
export const overload: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'off');
  const { relayUrl, gatewayUrl, pids, period } = deployment;
  const sealer = new Sealer(period);
  const shots = sealer.cover();
  const count = bench.quick ? 300 : 3000;

  // No gateway serves a cell in less than two X25519 operations, so this is at least twice what it can.
  const flood = await floodTrunk(gatewayUrl, shots, 1e6 / bench.floorMicros, bench.seconds);
  const crowd = await withCrowd(relayUrl, count, (clients) => clients.send(shots, bench.seconds));
  const slow = [relayUrl, gatewayUrl].flatMap((url) => Array.from({ length: count }, () => slowSender(url)));
  bench.rig.onClose(() => {
    for (const socket of slow) socket.destroy();
  });
  const halfOpen = Array.from({ length: count }, () => sealer.cell(unfinished(sendFrame('SendMessage', 'hello'))));
  const garbage = shots.map(({ bytes }) => ({
    bytes: Buffer.concat([bytes.subarray(0, 7), randomBytes(bytes.length - 7)]),
  }));
  await withCrowd(relayUrl, 100, (clients) => clients.send([...halfOpen, ...garbage]));
  const recoveredMs = await timeToServe(deployment, sealer);

  return [
    row('overload.offered', 'cells offered to the gateway, against cells served', flood.sent / flood.served, '×', {
      target: atLeast(2),
      note: `${figure(flood.served / bench.seconds)} a second served, ${flood.shed} shed, ${flood.sent - flood.served - flood.shed} unanswered`,
    }),
    row('overload.wait', 'time to an answer or a refusal at that load, 99th percentile', flood.waitMs, 'ms', {
      target: under(500),
    }),
    ...(['gateway', 'relay'] as const).map((server) =>
      row(
        `overload.${server}`,
        `${server} memory at its peak under overload and abuse`,
        peakResidentBytes(pids[server]) / MiB,
        'MiB',
        {
          target: under(512),
          note:
            server === 'relay'
              ? `${count} clients: ${describeLoad(crowd)}`
              : `${count} slow senders, ${count} half-open calls`,
        },
      ),
    ),
    row('overload.recovery', 'time until a call is served again', recoveredMs, 'ms', { target: under(RECOVERY_MS) }),
  ];
};

/** A first frame that promises far more than will ever come. */
function unfinished(frame: Frame): Frame {
  return { ...frame, opening: frame.opening && { ...frame.opening, length: Limits.requestBytes } };
}

/** Sends the start of a request, and then nothing. */
function slowSender(url: string): Socket {
  const { host, hostname, port, pathname } = new URL(url);
  const socket = connect(Number(port), hostname).on('error', () => {});
  socket.write(
    `POST ${pathname} HTTP/1.1\r\nhost: ${host}\r\ncontent-type: ${MediaType.request}\r\ncontent-length: 1024\r\n\r\n..`,
  );
  return socket;
}

/** Offers cells as a relay would, on a trunk, which is the only way to outrun the gateway from one core. */
async function floodTrunk(
  url: string,
  shots: readonly Shot[],
  perSecond: number,
  seconds: Bench['seconds'],
): Promise<{ sent: number; served: number; shed: number; waitMs: number }> {
  const trunk = new WebSocket(url, TRUNK_PROTOCOL, { generateMask: (mask) => void mask.fill(0) });
  await once(trunk, 'open');
  const sentAt: number[] = [];
  const waits: number[] = [];
  let served = 0;
  trunk
    .on('error', () => {})
    .on('message', (message: Buffer) => {
      const { id, status } = decodeTrunkReply(message);
      waits.push(performance.now() - (sentAt[id] ?? 0));
      if (status === 200) served++;
    });
  const total = Math.round(perSecond * seconds);
  for (const start = performance.now(); sentAt.length < total; await sleep(1)) {
    const due = Math.min(total, ((performance.now() - start) * perSecond) / 1000);
    while (sentAt.length < due) {
      trunk.send(encodeTrunkCell(sentAt.length, (shots[sentAt.length % shots.length] as Shot).bytes));
      sentAt.push(performance.now());
    }
  }
  for (let waited = 0; waits.length < total && waited < 10_000; waited += 50) await sleep(50);
  trunk.terminate();
  if (served === 0) throw benchError('The gateway served no cell under overload.');
  return { sent: total, served, shed: waits.length - served, waitMs: quantile(waits, 0.99) };
}

async function timeToServe({ relayUrl }: Deployment, sealer: Sealer): Promise<number> {
  const start = performance.now();
  while (performance.now() - start < RECOVERY_MS) {
    const cells = [sealer.cell(sendFrame('SendMessage', 'hello'))];
    const [reply] = await withCrowd(relayUrl, 1, (client) => client.send(cells))
      .then(() => checkReplies(cells))
      .catch(() => []);
    if (reply?.kind === 'data' && Buffer.from(reply.data).includes('TASK_STATE_COMPLETED')) break;
    await sleep(100);
  }
  return performance.now() - start;
}
