import { randomBytes } from 'node:crypto';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { decodeCell, decodeReplyFrame, type Frame } from '@tacet/shared/call';
import { Limits, MediaType } from '@tacet/shared/http';
import { checkReplies, Sealer, sendFrame } from '../cells.ts';
import { type Deployment, deploy } from '../deployment.ts';
import { type Flood, floodTrunk } from '../flood.ts';
import { x25519Floor } from '../floor.ts';
import { describeLoad, withCrowd } from '../measure.ts';
import { MiB, peakResidentBytes } from '../proc.ts';
import { atLeast, figure, type Row, row, under } from '../rows.ts';
import type { Scenario } from '../scenario.ts';

const RECOVERY_MS = 60_000;

/** More cells than either server can take, then slow senders, half-open calls and garbage, then an ordinary call. */
export const overload: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'off');
  const { relayUrl, gatewayUrl, pids, period } = deployment;
  const sealer = new Sealer(period);
  const shots = sealer.cover();
  const count = bench.quick ? 300 : 3000;

  // No gateway serves a cell in less than two X25519 operations, so this is at least twice what it can.
  const flood = await floodTrunk(gatewayUrl, shots, 1e6 / (await x25519Floor()), bench.seconds);
  const crowd = await withCrowd(relayUrl, count, (clients) => clients.send(shots, bench.seconds));
  const slow = [relayUrl, gatewayUrl].flatMap((url) => Array.from({ length: count }, () => slowSender(url)));
  bench.rig.defer(() => {
    for (const socket of slow) socket.destroy();
  });
  const halfOpen = Array.from({ length: count }, () => sealer.cell(unfinished(sendFrame('SendMessage', 'hello'))));
  const garbage = shots.map(({ bytes }) => ({
    bytes: Buffer.concat([bytes.subarray(0, 7), randomBytes(bytes.length - 7)]),
  }));
  await withCrowd(relayUrl, 100, (clients) => clients.send([...halfOpen, ...garbage]));
  const recoveredMs = await timeToServe(deployment, sealer);

  return [
    ...floodRows('overload', 'cells', flood, flood.answered),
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

/** More new calls than the gateway's main thread can take, though its edge can open their cells. */
export const callOverload: Scenario = async (bench) => {
  const { gatewayUrl, period } = await deploy(bench, 'off', 'quick-agent');
  const sealer = new Sealer(period);
  const perSecond = 1e6 / (await x25519Floor()) / 3.5;
  const offer = async (rate: number, seconds: number): Promise<{ flood: Flood; taken: number }> => {
    const cells = Array.from({ length: rate * seconds }, () => sealer.cell(sendFrame('SendMessage', 'hello')));
    const flood = await floodTrunk(gatewayUrl, cells, rate, seconds);
    const replies = cells.map(({ reply, open }) => reply && decodeReplyFrame(decodeCell('down', open(reply))));
    return { flood, taken: replies.filter((frame) => frame?.kind === 'data').length };
  };
  await offer(perSecond / 14, bench.warmSeconds);
  const { flood, taken } = await offer(perSecond, bench.seconds);
  return floodRows('call-overload', 'calls', flood, taken);
};

function floodRows(id: string, what: string, { sent, seconds, waitMs, unanswered }: Flood, served: number): Row[] {
  return [
    row(`${id}.offered`, `${what} offered to the gateway, against ${what} served`, sent / served, '×', {
      target: atLeast(2),
      note: `${figure(sent / seconds)} a second offered, ${figure(served / seconds)} served, ${unanswered} in all unanswered`,
    }),
    row(`${id}.wait`, 'time to an answer or a refusal at that load, 99th percentile', waitMs, 'ms', {
      target: under(500),
    }),
  ];
}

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
