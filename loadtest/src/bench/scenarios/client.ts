import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TaskState } from '@a2a-js/sdk';
import { type Client, ClientFactory } from '@a2a-js/sdk/client';
import { connect } from '@tacet/client';
import { workerUrl } from '@tacet/runtime/threads';
import { saying } from '../../agent/saying.ts';
import { workerCommand } from '../../rig/processes.ts';
import { deploy, REPLIES } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import { TICK_MS } from '../load.ts';
import { cpuDuring } from '../proc.ts';
import { atLeast, atMost, figure, median, quantile, type Row, row, under } from '../rows.ts';
import { benchError, type Scenario } from '../scenario.ts';

const BULK_BYTES = 3_000_000;

/** What idle cover costs. A lone client wakes to cold caches for every cell, so a crowd in one process is shown too. */
export const clientCpu: Scenario = async (bench) => {
  const { address, metrics } = await deploy(bench, 'required');
  const replies = async (): Promise<number> => (await metrics()).get(REPLIES) ?? 0;
  const rows: Row[] = [];
  let running = 0;
  for (const clients of [1, 150]) {
    const command = workerCommand(workerUrl('../client.worker', import.meta.url), address, `${clients}`);
    const { pid } = await bench.rig.start(command, (output) => output.includes('covered'));
    await sleep(3000 * bench.warmSeconds);
    running += clients;
    const before = await replies();
    const { micros } = await cpuDuring({ pid }, () => sleep(1000 * bench.seconds));
    const cells = (((await replies()) - before) * clients) / running;
    if (cells < (0.8 * clients * 1000 * bench.seconds) / TICK_MS)
      throw benchError('The clients fell behind their schedule.');
    const measure = `client CPU per cell, ${clients === 1 ? 'one client' : `${clients} clients in one process`}`;
    rows.push(
      await floorRow(`client.${clients}`, measure, micros.pid / cells, { target: atMost(clients === 1 ? 15 : 10) }),
    );
  }
  return rows;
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
    const request = saying(text);
    const start = performance.now();
    const result = await client.sendMessage(request);
    if (call >= 0) times.push(performance.now() - start);
    if (!('status' in result) || result.status?.state !== TaskState.TASK_STATE_COMPLETED) {
      throw benchError('A call did not end in a completed task.');
    }
  }
  return times;
}
