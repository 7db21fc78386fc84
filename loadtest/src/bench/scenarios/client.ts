import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SendMessageRequest, TaskState } from '@a2a-js/sdk';
import { type Client, ClientFactory } from '@a2a-js/sdk/client';
import { connect } from '@tacet/client';
import { deploy, workerCommand } from '../deployment.ts';
import { TICK_MS } from '../load.ts';
import { cpuDuring } from '../proc.ts';
import { benchError } from '../rig.ts';
import { atLeast, atMost, figure, median, quantile, row, under } from '../rows.ts';
import type { Scenario } from '../scenario.ts';

const BULK_BYTES = 3_000_000;

/** What idle cover costs a client's process. At the base rate most of it is waking up, so a faster one is shown too. */
export const clientCpu: Scenario = async (bench) => {
  const { address } = await deploy(bench, 'required');
  const start = async (rate: number): Promise<number> =>
    (
      await bench.rig.start(workerCommand('./client.worker', address, `${rate}`), (output) =>
        output.includes('covered'),
      )
    ).pid;
  const rates = { base: 1, fast: 10 };
  const pids = { base: await start(rates.base), fast: await start(rates.fast) };
  const seconds = 2 * bench.seconds;
  await sleep(2000 * bench.warmSeconds);
  const { micros } = await cpuDuring(pids, () => sleep(1000 * seconds));
  return (['base', 'fast'] as const).map((name) => {
    const perSecond = (rates[name] * 1000) / TICK_MS;
    const each = micros[name] / (perSecond * seconds);
    if (each === 0) throw benchError('The client stopped.');
    return row(
      `client.${name}`,
      `client CPU per cell, at ${perSecond} cells a second`,
      each / bench.floorMicros,
      '× X25519',
      {
        target: atMost(10),
        note: `${figure(each)} µs`,
      },
    );
  });
};

/** Calls by the official SDK's client, directly and through tacet, with tokens in hand. */
export const latency: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'required');
  const options = {
    account: await deployment.addAccount(),
    data: join(bench.rig.dir, 'client'),
    onWarning: (): void => {},
  };
  const rounds = bench.quick ? { small: 5, bulk: 2 } : { small: 30, bulk: 7 };
  const time = async (client: Client): Promise<{ small: number[]; bulk: number }> => ({
    small: await timeCalls(client, 'hello', rounds.small),
    bulk: median(await timeCalls(client, `bytes ${BULK_BYTES}`, rounds.bulk)),
  });

  const direct = await time(await new ClientFactory().createFromUrl(`${deployment.agentUrl}/`));
  const paced = await connect(deployment.address, { ...options, profile: 'interactive' });
  const interactive = await time(paced.client).finally(() => paced.destroy());
  const covered = await connect(deployment.address, { ...options, profile: 'cover' });
  const cover = await timeCalls(covered.client, 'hello', rounds.small).finally(() => covered.destroy());

  const base = median(direct.small);
  const spread = (times: number[]): string =>
    `median ${figure(median(times))} ms, 95% within ${figure(quantile(times, 0.95))}; direct ${figure(base)}`;
  const throughput = (ms: number): string => `${figure(BULK_BYTES / ms / 1000)} MB/s`;
  return [
    row('latency.interactive', 'time added to a small call under interactive', median(interactive.small) - base, 'ms', {
      target: atMost(TICK_MS + 5),
      note: spread(interactive.small),
    }),
    row('latency.cover', 'time added to a small call under cover', median(cover) - base, 'ms', {
      target: atMost(Math.floor(3 * TICK_MS - base)),
      note: spread(cover),
    }),
    row('latency.bulk', 'a 3 MB reply under interactive', interactive.bulk, 'ms', { target: under(2000) }),
    row('latency.throughput', 'bulk throughput under interactive', direct.bulk / interactive.bulk, '× direct', {
      target: atLeast(0.5),
      note: `${throughput(interactive.bulk)}; direct ${throughput(direct.bulk)}`,
    }),
  ];
};

/** The first calls only warm up. A random pause keeps calls from falling in step with the tick. */
async function timeCalls(client: Client, text: string, count: number): Promise<number[]> {
  const times: number[] = [];
  for (let call = -2; call < count; call++) {
    await sleep(Math.random() * TICK_MS);
    const request = SendMessageRequest.fromJSON({
      message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }] },
    });
    const start = performance.now();
    const result = await client.sendMessage(request);
    if (call >= 0) times.push(performance.now() - start);
    if (!('status' in result) || result.status?.state !== TaskState.TASK_STATE_COMPLETED) {
      throw benchError('A call did not end in a completed task.');
    }
  }
  return times;
}
