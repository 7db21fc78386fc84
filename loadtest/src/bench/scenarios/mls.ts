import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SendMessageRequest, TaskState } from '@a2a-js/sdk';
import { type Client, ClientFactory } from '@a2a-js/sdk/client';
import { openSession } from '@tacet/client';
import { deploy } from '../deployment.ts';
import { TICK_MS } from '../load.ts';
import { atMost, figure, median, row } from '../rows.ts';
import { benchError, type Scenario } from '../scenario.ts';

const STREAMS = 5;
/** 30 tokens a second, as in the testbed. */
const TOKEN_GAP_MS = 33;

/** What an endpoint adds under `cover`: one agent, called with and without it over the same lane, with tokens in hand. */
export const mls: Scenario = async (bench) => {
  const { address, sealedAddress, agentUrl, addAccount } = await deploy(bench, 'required', 'agent', { endpoint: true });
  const options = { account: await addAccount(), data: join(bench.rig.dir, 'client'), onWarning: (): void => {} };
  const session = await openSession([address, sealedAddress], options);
  bench.rig.defer(() => session.destroy());
  const [plain, sealed] = [await session.clientFor(address), await session.clientFor(sealedAddress)];
  const { rounds, tokens } = bench.quick ? { rounds: 3, tokens: 60 } : { rounds: 30, tokens: 600 };

  const [without, within]: [Conversation[], Conversation[]] = [[], []];
  // The first of each only warms up.
  for (let round = 0; round <= rounds; round++) {
    without.push(await converse(plain));
    within.push(await converse(sealed));
  }
  const added = (id: string, which: keyof Conversation, measure: string, most: number): ReturnType<typeof row> => {
    const [base = 0, own = 0] = [without, within].map((all) => median(all.slice(1).map((each) => each[which])));
    return row(id, measure, own - base, 'ms', {
      target: atMost(most),
      note: `median ${figure(own)} against ${figure(base)} ms`,
    });
  };

  const direct = await streamAll(await new ClientFactory().createFromUrl(`${agentUrl}/`), tokens);
  const streamed = await streamAll(sealed, tokens);
  return [
    added('mls.first', 'first', "time that MLS adds to a conversation's first call", 1500),
    added('mls.later', 'later', 'time that MLS adds to a later call', TICK_MS),
    row('mls.streams', `${STREAMS} token streams, each a new MLS conversation`, streamed / direct, '× direct', {
      // In a short stream the five key exchanges are most of the time.
      ...(!bench.quick && { target: atMost(1.25) }),
      note: `${figure(streamed / 1000)} against ${figure(direct / 1000)} s for ${tokens} tokens each`,
    }),
  ];
};

/** The milliseconds of its two calls. */
interface Conversation {
  readonly first: number;
  readonly later: number;
}

const saying = (text: string, contextId?: string): SendMessageRequest =>
  SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), contextId, role: 'ROLE_USER', parts: [{ text }] },
  });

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
  return { first, later };
}

/** The milliseconds until the last stream has ended. */
async function streamAll(client: Client, tokens: number): Promise<number> {
  const start = performance.now();
  const read = async (): Promise<void> => {
    let got = 0;
    for await (const { payload } of client.sendMessageStream(saying(`tokens ${tokens} ${TOKEN_GAP_MS}`))) {
      if (payload?.$case === 'artifactUpdate') got++;
    }
    if (got !== tokens) throw benchError(`A stream brought ${got} of ${tokens} tokens.`);
  };
  await Promise.all(Array.from({ length: STREAMS }, read));
  return performance.now() - start;
}
