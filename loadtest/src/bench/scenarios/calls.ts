import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { openEmbeddedStore } from '@tacet/gateway/store';
import { type Frame, NO_BYTES } from '@tacet/shared/call';
import { parseAddress } from '@tacet/shared/directory';
import { messageOf } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import { startRedis } from '../../rig/redis.ts';
import { type Cell, checkReplies, pollFrame, Sealer, sendFrame } from '../cells.ts';
import { AGENT, type Deployment, deploy } from '../deployment.ts';
import { floorRow } from '../floor.ts';
import type { LoadCrowd } from '../load.ts';
import { type Cost, costOf, describeLoad, withCrowd } from '../measure.ts';
import { atMost, figure, rise, row } from '../rows.ts';
import { type Bench, benchError, type Scenario } from '../scenario.ts';

/** Each makes a call in every tick. */
const CLIENTS = 70;
const MAX_POLLS = 50;
const WHOLE_REPLY = { offset: 0, length: Limits.cellBytes };

/** A whole call in one cell: open, verify and spend a token, mark, forward, bind claims, reply. */
export const calls: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'required', 'quick-agent');
  const { warm, round, spent } = bench.quick
    ? { warm: 200, round: 200, spent: 1000 }
    : { warm: 7000, round: 2800, spent: 20_000 };
  const tokens = await drawTokens(bench, deployment, warm + 2 * round);

  const [cost, first, second] = await withCrowd(deployment.relayUrl, CLIENTS, async (crowd) => {
    const call = (count: number): Promise<CallCost<'gateway'>> =>
      callWith(tokens.splice(0, count), crowd, deployment, deployment.pids);
    await addSpentTokens(deployment, spent - warm);
    await call(warm);
    const withFew = await call(round);
    const late = withFew.polls > 0 ? `, with ${withFew.polls} polls for late answers` : '';
    const cost = await floorRow(
      'calls.gateway',
      'gateway CPU for a one-cell call, with token and claim',
      withFew.micros.gateway,
      {
        target: atMost(12),
        note: `${describeLoad(withFew)}${late}; without its closing cell or the later expiry of its entries`,
      },
    );
    await addSpentTokens(deployment, 9 * spent - round);
    return [cost, withFew, await call(round)] as const;
  });
  return [
    cost,
    rise(
      'calls.spent',
      `from ${figure(spent)} to ${figure(10 * spent)} spent tokens`,
      first.micros.gateway,
      second.micros.gateway,
      'call',
    ),
  ];
};

/** The same call with its marker, token and claims in a Redis that syncs every write. */
export const redis: Scenario = async (bench) => {
  const measure = ['redis.gateway', 'gateway CPU for a one-cell call, on Redis'] as const;
  const server = await startRedis().catch((error: unknown) => messageOf(error));
  if (typeof server === 'string') return [row(...measure, null, '× X25519', { note: `needs redis-server: ${server}` })];
  bench.rig.defer(() => server.close());
  const pid = Number(/^process_id:(\d+)/m.exec(await server.command('INFO', 'server'))?.[1]);
  const deployment = await deploy(bench, 'required', 'quick-agent', { redis: server.url });
  const { warm, round } = bench.quick ? { warm: 200, round: 200 } : { warm: 4200, round: 2100 };
  const tokens = await drawTokens(bench, deployment, warm + round);
  const pids = { gateway: deployment.pids.gateway, redis: pid };
  const cost = await withCrowd(deployment.relayUrl, CLIENTS, async (crowd) => {
    await callWith(tokens.splice(0, warm), crowd, deployment, pids);
    return callWith(tokens, crowd, deployment, pids);
  });
  const note = `${describeLoad(cost)}, with ${cost.polls} polls for late answers`;
  return [
    await floorRow(...measure, cost.micros.gateway, { note }),
    row('redis.server', "Redis's own CPU for that call", cost.micros.redis, 'µs'),
  ];
};

type CallCost<Name extends string> = Cost<Name> & { readonly polls: number };

/** Makes one call with each token, and closes them all after the measurement. */
async function callWith<Name extends string>(
  tokens: readonly Uint8Array[],
  crowd: LoadCrowd,
  { period }: Deployment,
  pids: Readonly<Record<Name, number>>,
): Promise<CallCost<Name>> {
  const sealer = new Sealer(period);
  const frames = tokens.map((token) => sendFrame('SendMessage', 'hello', { token }));
  const calls = frames.map((frame) => ({ frame, cell: sealer.cell(frame) }));
  let polls = 0;
  const cost = await costOf(pids, async () => {
    const load = await crowd.send(calls.map(({ cell }) => cell));
    const taken = calls.filter(({ cell }) => cell.reply);
    polls = await finish(taken, crowd, sealer);
    return load;
  });
  await crowd.send(frames.map(({ callId }) => sealer.cell({ ...pollFrame(callId, 0), abort: true })));
  return { ...cost, polls };
}

/** Checks that the agent completed every call. An answer that missed its cell is polled for, and the polls are counted. */
export async function finish(
  calls: { frame: Frame; cell: Cell; shed?: boolean }[],
  crowd: LoadCrowd,
  sealer: Sealer,
): Promise<number> {
  let [open, polls] = [calls, 0];
  for (let poll = 2; poll < MAX_POLLS; poll++) {
    open = open.filter((call) => {
      const [frame] = checkReplies([call.cell], { firstFrames: true });
      // A gateway that is short of processor time sheds some, and they are sent again as a client would.
      call.shed = frame?.kind === 'retry';
      if (frame?.kind !== 'data' || frame.offset > 0 || !frame.end) return true;
      const reply = Buffer.from(frame.data).toString();
      if (!reply.includes('TASK_STATE_COMPLETED')) throw benchError(`A call ended in ${reply}`);
      return false;
    });
    if (open.length === 0) return polls;
    for (const call of open)
      call.cell = sealer.cell(
        call.shed ? { ...call.frame, poll } : { ...pollFrame(call.frame.callId, poll), gap: WHOLE_REPLY },
      );
    polls += (await crowd.send(open.map(({ cell }) => cell))).sent;
  }
  throw benchError(`${open.length} calls got no answer.`);
}

async function drawTokens({ rig }: Bench, deployment: Deployment, count: number): Promise<Uint8Array[]> {
  const { relay, gatewayKey } = parseAddress(deployment.address);
  const account = await deployment.addAccount();
  const link = await openLink({ relays: [relay], gatewayKey, profile: 'interactive', rate: 32 });
  try {
    const wallet = await openWallet(link, { data: join(rig.dir, 'client'), gatewayKey, account, oneShot: true });
    const tokens: Uint8Array[] = [];
    while (tokens.length < count) {
      const wanted = Array.from({ length: Math.min(128, count - tokens.length) }, () =>
        wallet.take(AGENT, 'SendMessage'),
      );
      tokens.push(...(await Promise.all(wanted)).map((token) => token ?? NO_BYTES));
    }
    await wallet.close();
    return tokens;
  } finally {
    await link.destroy();
  }
}

/** Writes entries shaped like spent tokens into the running gateway's store. Real ones would take minutes to sign. */
async function addSpentTokens({ data }: Deployment, count: number): Promise<void> {
  const store = await openEmbeddedStore(data);
  const expiry = Date.now() + 3_600_000;
  const add = (): Promise<void> => store.put('spent', randomBytes(40).toString('base64url'), randomBytes(17), expiry);
  for (let left = count; left > 0; left -= 2000) await Promise.all(Array.from({ length: Math.min(left, 2000) }, add));
  await store.close();
}
