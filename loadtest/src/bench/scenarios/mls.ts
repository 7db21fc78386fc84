import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TaskState } from '@a2a-js/sdk';
import { type Client, ClientFactory } from '@a2a-js/sdk/client';
import { openSession } from '@tacet/client';
import { DEFAULT_CELL } from '@tacet/shared/directory';
import { saying } from '../../agent/saying.ts';
import { deploy } from '../deployment.ts';
import { atMost, figure, median, type Row, row, type Target } from '../rows.ts';
import { benchError, type Scenario } from '../scenario.ts';

/** The default, since what MLS adds is mostly cells. */
const TICK_MS = DEFAULT_CELL.tickMs;
const STREAMS = 5;
/** 30 tokens a second, as in the testbed. */
const TOKEN_GAP_MS = 33;

/** What an endpoint adds under `cover`: one agent, called with and without it over the same lane, with tokens in hand. */
export const mls: Scenario = async (bench) => {
  const { address, sealedAddress, agentUrl, addAccount } = await deploy(bench, 'required', 'agent', {
    endpoint: true,
    tick: TICK_MS,
  });
  const options = { account: await addAccount(), data: join(bench.rig.dir, 'client'), onWarning: (): void => {} };
  const session = await openSession([address, sealedAddress], options);
  bench.rig.defer(() => session.destroy());
  const [plain, sealed] = [await session.clientFor(address), await session.clientFor(sealedAddress)];
  const { rounds, tokens } = bench.quick ? { rounds: STREAMS, tokens: 60 } : { rounds: 20, tokens: 600 };

  const [without, within]: [Conversation[], Conversation[]] = [[], []];
  // The first of each only warms up.
  for (let round = 0; round <= rounds; round++) {
    without.push(await converse(plain));
    within.push(await converse(sealed));
  }
  const added = (id: string, which: 'first' | 'later', measure: string, most: number): Row => {
    const [base = 0, own = 0] = [without, within].map((all) => median(all.slice(1).map((each) => each[which])));
    return row(id, measure, own - base, 'ms', {
      target: atMost(most),
      note: `median ${figure(own)} against ${figure(base)} ms`,
    });
  };

  const anew = Array.from({ length: STREAMS }, () => undefined);
  const begun = within.slice(-STREAMS).map(({ contextId }) => contextId);
  const direct = await streamAll(await new ClientFactory().createFromUrl(`${agentUrl}/`), tokens, anew);
  const streams = (id: string, where: string, ms: number, target?: Target): Row =>
    row(id, `${STREAMS} token streams under MLS, ${where}`, ms / direct, '× direct', {
      target,
      note: `${figure(ms / 1000)} against ${figure(direct / 1000)} s for ${tokens} tokens each`,
    });
  return [
    added('mls.first', 'first', "time that MLS adds to a conversation's first call", 1500),
    added('mls.later', 'later', 'time that MLS adds to a later call', TICK_MS),
    // A quick run's streams are too short for the target, which their first cells alone would miss.
    streams(
      'mls.streams',
      'as later calls',
      await streamAll(sealed, tokens, begun),
      bench.quick ? undefined : atMost(1.25),
    ),
    streams('mls.new-streams', 'as first calls at once', await streamAll(sealed, tokens, anew)),
  ];
};

interface Conversation {
  readonly contextId: string;
  /** The milliseconds of its two calls. */
  readonly first: number;
  readonly later: number;
}

async function converse(client: Client): Promise<Conversation> {
  const call = async (contextId?: string): Promise<[ms: number, contextId: string]> => {
    // Lets the last call's closing cell go, and keeps calls from falling in step with the tick.
    await sleep((2 + Math.random()) * TICK_MS);
    const start = performance.now();
    const result = await client.sendMessage(saying('hello', contextId));
    if (!('status' in result) || result.status?.state !== TaskState.TASK_STATE_COMPLETED) {
      throw benchError('A call did not end in a completed task.');
    }
    return [performance.now() - start, result.contextId];
  };
  const [first, contextId] = await call();
  const [later] = await call(contextId);
  return { contextId, first, later };
}

/** The milliseconds until the last stream has ended. */
async function streamAll(client: Client, tokens: number, contexts: readonly (string | undefined)[]): Promise<number> {
  const start = performance.now();
  const read = async (contextId?: string): Promise<void> => {
    let got = 0;
    for await (const { payload } of client.sendMessageStream(saying(`tokens ${tokens} ${TOKEN_GAP_MS}`, contextId))) {
      if (payload?.$case === 'artifactUpdate') got++;
    }
    if (got !== tokens) throw benchError(`A stream brought ${got} of ${tokens} tokens.`);
  };
  await Promise.all(contexts.map(read));
  return performance.now() - start;
}
