import { mailboxUrl, newMailbox, writeSecretOf } from '@tacet/shared/a2a';
import type { Frame } from '@tacet/shared/call';
import { MediaType } from '@tacet/shared/http';
import { Pool } from 'undici';
import { checkReplies, pollFrame, readMailboxFrame, Sealer, sendFrame } from '../cells.ts';
import { deploy } from '../deployment.ts';
import { costOf, withCrowd } from '../measure.ts';
import { residentBytes } from '../proc.ts';
import { type Row, rise, row, under } from '../rows.ts';
import { type Bench, benchError, type Scenario } from '../scenario.ts';
import { finish } from './calls.ts';

const OPENING_CLIENTS = 30;
const POLLING_CLIENTS = 100;
const MAX_TRIES = 50;

/** Makes calls, and waits until the agent has completed them. */
type Send = (frames: readonly Frame[]) => Promise<void>;

export const openCalls: Scenario = (bench) =>
  pollTenTimesAsMany(bench, 'open-calls.rise', 'open calls', async (count) =>
    Array.from({ length: count }, () => sendFrame('SendStreamingMessage', 'hold')),
  );

export const mailboxes: Scenario = (bench) =>
  pollTenTimesAsMany(bench, 'mailboxes.rise', 'mailboxes', async (count, send) => {
    const secrets = Array.from({ length: count }, newMailbox);
    const configurations = secrets.map((secret) => ({
      taskPushNotificationConfig: { url: mailboxUrl(writeSecretOf(secret)) },
    }));
    await send(configurations.map((configuration) => sendFrame('SendMessage', 'hello', { configuration })));
    return secrets.map(readMailboxFrame);
  });

/** The cost of a cell that polls an idle call, with some calls open and then with ten times as many. */
async function pollTenTimesAsMany(
  bench: Bench,
  id: string,
  what: string,
  firstFrames: (count: number, send: Send) => Promise<Frame[]>,
): Promise<Row[]> {
  const { relayUrl, pids, period } = await deploy(bench, 'off');
  const sealer = new Sealer(period);
  let polls = 1;
  // A gateway decides only so many first frames at once. The rest are sent again, as a client would send them.
  const openAll = (frames: readonly Frame[]): Promise<void> =>
    withCrowd(relayUrl, OPENING_CLIENTS, async (crowd) => {
      let waiting = frames;
      for (let tries = 0; waiting.length > 0; tries++) {
        if (tries === MAX_TRIES) throw benchError(`${waiting.length} of ${frames.length} calls were not opened.`);
        const cells = waiting.map((frame) => sealer.cell({ ...frame, poll: polls++ }));
        await crowd.send(cells);
        const replies = cells.map((cell) => checkReplies([cell], { firstFrames: true })[0]);
        waiting = waiting.filter((_, index) => !replies[index] || replies[index].kind === 'retry');
      }
    });
  const complete: Send = (frames) =>
    withCrowd(relayUrl, OPENING_CLIENTS, async (crowd) => {
      const calls = frames.map((frame) => ({ frame, cell: sealer.cell(frame) }));
      await crowd.send(calls.map(({ cell }) => cell));
      await finish(calls, crowd, sealer);
    });

  const open: Frame[] = [];
  const costWith = async (count: number): Promise<number> => {
    const added = await firstFrames(count - open.length, complete);
    await openAll(added);
    open.push(...added);
    return withCrowd(relayUrl, POLLING_CLIENTS, async (crowd) => {
      const poll = async (seconds: number): Promise<number> => {
        const cells = Array.from({ length: seconds * crowd.cellsPerSecond }, (_, n) =>
          sealer.cell(pollFrame((open[n % count] as Frame).callId, ++polls)),
        );
        const { micros } = await costOf(pids, () => crowd.send(cells));
        checkReplies(cells);
        return micros.gateway;
      };
      await poll(bench.warmSeconds);
      return poll(bench.seconds);
    });
  };
  const few = bench.quick ? 20 : 100;
  return [rise(id, `from ${few} to ${10 * few} ${what}`, await costWith(few), await costWith(10 * few))];
}

/** Resident memory for each run that waits on a silent agent. */
export const streams: Scenario = async (bench) => {
  const { relayUrl, pids, period } = await deploy(bench, 'off');
  const sealer = new Sealer(period);
  const { origin, pathname } = new URL(relayUrl);
  const pool = new Pool(origin);
  bench.rig.defer(() => pool.destroy());

  let ended = 0;
  const openRun = async (): Promise<void> => {
    const request = { method: 'POST', path: pathname, headers: { 'content-type': MediaType.chunkedRequest } };
    const { statusCode, body } = await pool.request({
      ...request,
      body: sealer.run(sendFrame('SendStreamingMessage', 'hold')),
    });
    if (statusCode !== 200) throw benchError(`A run was refused with status ${statusCode}.`);
    body
      .on('error', () => {})
      .on('close', () => ended++)
      .resume();
  };
  const memoryAfter = async (count: number): Promise<typeof pids> => {
    for (let opened = 0; opened < count; opened += 20) await Promise.all(Array.from({ length: 20 }, openRun));
    await new Promise((settled) => setTimeout(settled, 1000));
    if (ended > 0) throw benchError(`${ended} streams ended that should have stayed open.`);
    return { gateway: residentBytes(pids.gateway), relay: residentBytes(pids.relay) };
  };
  // The first streams also pay for heaps that grow to their working size.
  const count = bench.quick ? 200 : 1500;
  const before = await memoryAfter(bench.quick ? 100 : 500);
  const after = await memoryAfter(count);
  return (['gateway', 'relay'] as const).map((server) =>
    row(
      `streams.${server}`,
      `${server} memory per idle open stream`,
      (after[server] - before[server]) / count / 1024,
      'KiB',
      {
        target: under(64),
        note: `over ${count} streams${bench.quick ? ', too few to outweigh a growing heap' : ''}`,
      },
    ),
  );
};
