import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { openEmbeddedStore } from '@tacet/gateway/store';
import { NO_BYTES } from '@tacet/shared/call';
import { parseAddress } from '@tacet/shared/directory';
import { checkReplies, Sealer, sendFrame } from '../cells.ts';
import { AGENT, type Deployment, deploy } from '../deployment.ts';
import { costOf, describeLoad, withCrowd } from '../measure.ts';
import { benchError } from '../rig.ts';
import { atMost, figure, row } from '../rows.ts';
import type { Bench, Scenario } from '../scenario.ts';
import { rise } from './cover.ts';

/** Few enough calls a second for the demo agent, which is the slowest part. */
const CLIENTS = 50;

/** A whole call in one cell: open, verify and spend a token, mark, forward, bind claims, reply. */
export const calls: Scenario = async (bench) => {
  const deployment = await deploy(bench, 'required');
  const { warm, round, spent } = bench.quick
    ? { warm: 200, round: 200, spent: 1000 }
    : { warm: 3000, round: 1500, spent: 20_000 };
  const tokens = await drawTokens(bench, deployment, warm + 2 * round);
  const sealer = new Sealer(deployment.period);

  const [first, second] = await withCrowd(deployment.relayUrl, CLIENTS, async (crowd) => {
    const call = async (count: number): ReturnType<typeof costOf<'gateway'>> => {
      const cells = tokens.splice(0, count).map((token) => sealer.cell(sendFrame('SendMessage', 'hello', { token })));
      const cost = await costOf(deployment.pids, () => crowd.send(cells));
      const whole = checkReplies(cells).filter((frame) => frame?.kind === 'data' && frame.end);
      // On a busy machine some answers miss their cell. Those that made it must be the agent's.
      if (
        whole.length === 0 ||
        !whole.every((frame) => frame?.kind === 'data' && Buffer.from(frame.data).includes('TASK_STATE_COMPLETED'))
      ) {
        throw benchError('The calls did not end in completed tasks.');
      }
      return cost;
    };
    await addSpentTokens(deployment, spent - warm);
    await call(warm);
    const withFew = await call(round);
    await addSpentTokens(deployment, 9 * spent - round);
    return [withFew, await call(round)] as const;
  });
  const { gateway } = first.micros;
  return [
    row(
      'calls.gateway',
      'gateway CPU for a one-cell call, with token and claim',
      gateway / bench.floorMicros,
      '× X25519',
      {
        target: atMost(11),
        note: `${figure(gateway)} µs at ${describeLoad(first)}`,
      },
    ),
    rise(
      'calls.spent',
      `from ${figure(spent)} to ${figure(10 * spent)} spent tokens`,
      gateway,
      second.micros.gateway,
      'call',
    ),
  ];
};

async function drawTokens({ rig }: Bench, deployment: Deployment, count: number): Promise<Uint8Array[]> {
  const { relay, gatewayKey } = parseAddress(deployment.address);
  const account = await deployment.addAccount();
  const link = await openLink({ relays: [relay], gatewayKey, profile: 'interactive' });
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
