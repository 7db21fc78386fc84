import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkReply, encodeTrunkCell } from '@tacet/shared/trunk';
import { WebSocket } from 'ws';
import type { Shot } from './load.ts';
import { quantile } from './rows.ts';
import { benchError } from './scenario.ts';

const PATIENCE_MS = 10_000;

export interface Flood {
  readonly sent: number;
  /** With 200. */
  readonly answered: number;
  readonly unanswered: number;
  /** How long the sending took, which is longer than planned if the generator fell behind. */
  readonly seconds: number;
  /** The 99th percentile, from the instant at which a cell was due to be sent. No answer counts as the longest wait. */
  readonly waitMs: number;
}

/** Offers cells as a relay would, on a trunk, which is the only way to outrun the gateway from one core. */
export async function floodTrunk(
  url: string,
  shots: readonly Shot[],
  perSecond: number,
  seconds: number,
): Promise<Flood> {
  const trunk = new WebSocket(url, TRUNK_PROTOCOL, { generateMask: (mask) => void mask.fill(0) });
  await once(trunk, 'open');
  const total = Math.floor(perSecond * seconds);
  const shotAt = (index: number): Shot => shots[index % shots.length] as Shot;
  const waits = new Array<number>(total).fill(PATIENCE_MS);
  const start = performance.now();
  let [sent, heard, answered] = [0, 0, 0];
  trunk
    .on('error', () => {})
    .on('message', (message: Buffer) => {
      const { id, status, bytes } = decodeTrunkReply(message);
      waits[id] = performance.now() - start - (1000 * id) / perSecond;
      heard++;
      if (status !== 200) return;
      answered++;
      shotAt(id).reply ??= bytes;
    });
  for (; sent < total; await sleep(1)) {
    const due = Math.min(total, ((performance.now() - start) * perSecond) / 1000);
    for (; sent < due; sent++) trunk.send(encodeTrunkCell(sent, shotAt(sent).bytes));
  }
  const elapsed = (performance.now() - start) / 1000;
  for (let waited = 0; heard < total && waited < PATIENCE_MS; waited += 50) await sleep(50);
  trunk.terminate();
  if (answered === 0) throw benchError('The gateway served no cell under overload.');
  return { sent, answered, unanswered: total - heard, seconds: elapsed, waitMs: quantile(waits, 0.99) };
}
