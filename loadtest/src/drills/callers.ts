import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SendMessageRequest, TaskState } from '@a2a-js/sdk';
import type { Client } from '@a2a-js/sdk/client';
import { type ClientOptions, connect, INBOX, type Session } from '@tacet/client';
import { openLink } from '@tacet/client/link';
import { openWallet } from '@tacet/client/tokens';
import { readBody } from '@tacet/runtime/net';
import {
  CLAIM_HEADER,
  encodeJson,
  type JsonObject,
  newClaim,
  parseResponse,
  RpcError,
  requestOf,
} from '@tacet/shared/a2a';
import { parseAddress } from '@tacet/shared/directory';
import type { Defer, Deployment } from './deployment.ts';
import type { SeenStream } from './tally.ts';

const CALL_TIMEOUT_MS = 30_000;
const TOKENS_BEFORE_FAULT = 8;

/** Makes one call, and rejects if it fails. */
export type Lane = () => Promise<unknown>;

export interface Callers {
  /** Each is called over and over, at the same time as the others. */
  readonly lanes: readonly Lane[];
  /**
   * Leaves streams half done, for a fault to strike. Resolves to the function to call after the fault, which lets
   * them finish and offers once more each token that was spent around it.
   */
  straddle(): Promise<() => Promise<unknown>>;
  readonly reusedTokens: ReadonlySet<string>;
  readonly streams: readonly SeenStream[];
  readonly eventsReceived: ReadonlySet<string>;
}

/** The text of a message is what the agent is to note in its journal. */
function params(order: object = {}, configuration: JsonObject = {}): JsonObject {
  const text = JSON.stringify({ ran: randomUUID(), ...order });
  return { message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }] }, configuration };
}

const limited = (): { signal: AbortSignal } => ({ signal: AbortSignal.timeout(CALL_TIMEOUT_MS) });

export async function openCallers(dir: string, deployment: Deployment, defer: Defer): Promise<Callers> {
  const { addresses, account, delegation } = deployment;
  const streams: SeenStream[] = [];
  const eventsReceived = new Set<string>();

  async function listen(session: Session): Promise<void> {
    for await (const notification of session.notifications()) {
      const payload = notification.event?.payload;
      if (payload?.$case === 'statusUpdate') eventsReceived.add(payload.value.metadata?.event);
    }
  }

  async function open(address: string, options: ClientOptions): Promise<Client> {
    const connection = await connect(address, { data: join(dir, randomUUID()), account, onWarning() {}, ...options });
    defer(() => connection.destroy());
    void listen(connection);
    return connection.client;
  }

  const send =
    (client: Client, order?: object, configuration?: JsonObject): Lane =>
    () =>
      client.sendMessage(SendMessageRequest.fromJSON(params(order, configuration)), limited());
  const push = (client: Client): Lane => send(client, {}, { taskPushNotificationConfig: { url: INBOX } });

  async function watch(client: Client, order: object, signal: AbortSignal, onChunk?: () => void): Promise<void> {
    const seen = { chunks: [] as string[], completed: false, threw: true };
    const request = SendMessageRequest.fromJSON(params(order));
    try {
      for await (const { payload } of client.sendMessageStream(request, { signal })) {
        if (payload?.$case === 'artifactUpdate') {
          seen.chunks.push(payload.value.artifact?.artifactId ?? '');
          onChunk?.();
        }
        seen.completed =
          payload?.$case === 'statusUpdate' && payload.value.status?.state === TaskState.TASK_STATE_COMPLETED;
      }
      seen.threw = false;
    } finally {
      // A stream that never began, or that the drill itself cut, says nothing about how streams end.
      if (!seen.threw || (seen.chunks.length > 0 && !signal.aborted)) streams.push(seen);
    }
  }
  const stream =
    (client: Client): Lane =>
    () =>
      watch(client, {}, limited().signal);

  async function holdStreams(clients: readonly Client[]): Promise<() => Promise<unknown>> {
    const cut = new AbortController();
    const ends: Promise<unknown>[] = [];
    const hold = (client: Client): Promise<void> =>
      new Promise((begun) => ends.push(watch(client, { held: true }, cut.signal, begun).then(begun, () => begun())));
    const within = (all: Promise<unknown>[]): Promise<unknown> =>
      Promise.race([Promise.all(all), sleep(CALL_TIMEOUT_MS, undefined, { ref: false })]);
    await within(clients.map(hold));
    return async () => {
      await deployment.releaseStreams();
      await within(ends);
      cut.abort();
    };
  }

  const [runs, cells, cover, delegated, spender] = await Promise.all([
    open(addresses.plain, { profile: 'interactive' }),
    open(addresses.plain, { profile: 'interactive', runs: false }),
    open(addresses.plain, { profile: 'cover', rate: 3 }),
    open(addresses.guarded, { profile: 'interactive', delegation }),
    openDoubleSpender(join(dir, randomUUID()), deployment, defer),
  ]);
  const twice = [send(runs), stream(runs), send(delegated, { delegated: true })];
  const lanes = [...twice, ...twice, push(runs), push(cells), stream(cells), stream(cover), push(cover), spender.lane];
  return {
    lanes,
    async straddle(): Promise<() => Promise<unknown>> {
      const release = await holdStreams([runs, runs, cells, cells, cover]);
      const spendAgain = spender.remember();
      return () => Promise.all([release(), spendAgain()]);
    },
    reusedTokens: spender.reusedTokens,
    streams,
    eventsReceived,
  };
}

/** A caller that offers each token for two calls at once. The library would not, so this one drives a link itself. */
async function openDoubleSpender(
  data: string,
  { addresses, account }: Deployment,
  defer: Defer,
): Promise<{ lane: Lane; remember(): () => Promise<unknown>; reusedTokens: ReadonlySet<string> }> {
  const { relay, gatewayKey, agent } = parseAddress(addresses.plain);
  const link = await openLink({ relays: [relay], gatewayKey, profile: 'interactive' });
  defer(() => link.destroy());
  const wallet = await openWallet(link, { data, gatewayKey, account });
  defer(() => wallet.close());
  const reusedTokens = new Set<string>();
  const offers: Lane[] = [];

  async function spend(credential: Uint8Array | undefined, token: string): Promise<void> {
    const body = encodeJson(requestOf(1, 'SendMessage', params({ token })));
    const request = { agent, operation: 'SendMessage', credential, method: 'POST', path: '/', body } as const;
    const reply = await link.call({ ...request, headers: [[CLAIM_HEADER, newClaim()]], ...limited() });
    const response = parseResponse(await readBody(reply.body, 64 * 1024));
    if ('error' in response) throw new RpcError(response.error);
  }

  return {
    reusedTokens,
    async lane(): Promise<void> {
      const credential = await wallet.take(agent, 'SendMessage', limited().signal);
      const token = randomUUID();
      const offer = (): Promise<void> => spend(credential, token);
      reusedTokens.add(token);
      offers.push(offer);
      const outcomes = await Promise.allSettled([offer(), offer()]);
      const faults = outcomes.flatMap((outcome) => (outcome.status === 'rejected' ? [outcome.reason] : []));
      if (faults.length === outcomes.length) throw faults.find(({ code }) => code !== 'TOKEN_SPENT') ?? faults[0];
    },
    remember(): () => Promise<unknown> {
      offers.splice(0, offers.length - TOKENS_BEFORE_FAULT);
      return () => Promise.allSettled(offers.map((offer) => offer()));
    },
  };
}
