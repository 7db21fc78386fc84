import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SendMessageRequest, TaskState } from '@a2a-js/sdk';
import type { Client } from '@a2a-js/sdk/client';
import { type ClientOptions, connect, INBOX, type Session } from '@tacet/client';
import type { JsonObject } from '@tacet/shared/a2a';
import type { Rig } from '../rig/index.ts';
import { until } from '../rig/processes.ts';
import type { DrillFleet } from './fleet.ts';
import { type MakeCall, reasonFor } from './load.ts';
import { CALL_TIMEOUT_MS, openRawCaller, paramsOf, type RawCaller, resultOf } from './raw-caller.ts';
import type { Instruction, SeenStream } from './tally.ts';

const TOKENS_BEFORE_FAULT = 8;

/** Gives an order a name, has `call` send it, and notes how that fails. */
export type Ordered = <T>(order: Omit<Instruction, 'ran'>, call: (order: Instruction) => Promise<T>) => Promise<T>;

export interface Callers {
  /** Each is called over and over, at the same time as the others. */
  readonly repeated: readonly MakeCall[];
  /**
   * Leaves sends and streams half done, for a fault to strike. Resolves to the function to call after the fault, which lets
   * them finish and offers once more each token that was spent around it.
   */
  straddle(): Promise<() => Promise<unknown>>;
  readonly delegatedSend: MakeCall;
  readonly raw: RawCaller;
  readonly ordered: Ordered;
  readonly failures: ReadonlyMap<string, string>;
  readonly reusedTokens: ReadonlySet<string>;
  readonly streams: readonly SeenStream[];
  readonly eventsReceived: ReadonlySet<string>;
}

const limited = (): { signal: AbortSignal } => ({ signal: AbortSignal.timeout(CALL_TIMEOUT_MS) });

export async function openCallers(rig: Rig, fleet: DrillFleet): Promise<Callers> {
  const { addresses, via, account, delegation } = fleet;
  const streams: SeenStream[] = [];
  const eventsReceived = new Set<string>();

  const failures = new Map<string, string>();

  const ordered: Ordered = (order, call) => {
    const ran = randomUUID();
    return call({ ran, ...order }).catch((error: unknown) => {
      failures.set(ran, reasonFor(error));
      throw error;
    });
  };

  async function listen(session: Session): Promise<void> {
    for await (const notification of session.notifications()) {
      const payload = notification.event?.payload;
      if (payload?.$case === 'statusUpdate') eventsReceived.add(payload.value.metadata?.event);
    }
  }

  async function open(address: string, options: ClientOptions): Promise<Client> {
    const connection = await connect(address, {
      data: join(rig.dir, randomUUID()),
      account,
      onWarning() {},
      ...options,
    });
    rig.defer(() => connection.destroy());
    void listen(connection);
    return connection.client;
  }

  const send =
    (client: Client, order: Omit<Instruction, 'ran'> = {}, configuration?: JsonObject): MakeCall =>
    () =>
      ordered(order, (each) =>
        client.sendMessage(SendMessageRequest.fromJSON(paramsOf(each, configuration)), limited()),
      );
  const push = (client: Client): MakeCall => send(client, {}, { taskPushNotificationConfig: { url: INBOX } });

  async function watch(client: Client, order: Instruction, signal: AbortSignal, onChunk?: () => void): Promise<void> {
    const seen = { chunks: [] as string[], completed: false, threw: true };
    const request = SendMessageRequest.fromJSON(paramsOf(order));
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
    (client: Client): MakeCall =>
    () =>
      ordered({}, (order) => watch(client, order, limited().signal));

  async function holdCalls(clients: readonly Client[]): Promise<() => Promise<unknown>> {
    const cut = new AbortController();
    const ends: Promise<unknown>[] = [];
    const hold = (client: Client): Promise<void> =>
      new Promise((begun) => {
        const watched = ordered({ held: true }, (order) => watch(client, order, cut.signal, begun));
        ends.push(watched.then(begun, () => begun()));
      });
    const holdSend = (): Promise<void> =>
      new Promise((begun) => {
        const sent = ordered({ held: true }, (order) => {
          const noted = (): unknown => fleet.journal().findLast((entry) => 'ran' in entry && entry.ran === order.ran);
          void until(noted, CALL_TIMEOUT_MS).then(() => begun());
          return resultOf(raw.call({ order, signal: cut.signal }));
        });
        ends.push(sent.then(begun, () => begun()));
      });
    const within = (all: Promise<unknown>[]): Promise<unknown> =>
      Promise.race([Promise.all(all), sleep(CALL_TIMEOUT_MS, undefined, { ref: false })]);
    await within([...clients.map(hold), holdSend(), holdSend()]);
    return async () => {
      await fleet.releaseAnswers();
      await within(ends);
      cut.abort();
    };
  }

  const [runs, cells, cover, hubbed, sealed, delegated, raw] = await Promise.all([
    open(addresses.plain, { profile: 'interactive', rate: 3 }),
    open(addresses.plain, { profile: 'interactive', rate: 3, runs: false }),
    open(addresses.plain, { profile: 'cover', rate: 3 }),
    open(addresses.plain, { profile: 'cover', rate: 3, via }),
    open(addresses.sealed, { profile: 'cover', rate: 3 }),
    open(addresses.guarded, { profile: 'interactive', rate: 3, delegation }),
    openRawCaller(join(rig.dir, randomUUID()), fleet, rig),
  ]);
  const spender = doubleSpender(raw, ordered);
  const delegatedSend = send(delegated, { delegated: true });
  const twice = [send(runs), stream(runs), delegatedSend];
  const repeated = [
    ...twice,
    ...twice,
    push(runs),
    push(cells),
    stream(cells),
    stream(cover),
    push(cover),
    stream(hubbed),
    push(hubbed),
    stream(sealed),
    push(sealed),
    spender.makeCall,
  ];
  return {
    repeated,
    async straddle(): Promise<() => Promise<unknown>> {
      const release = await holdCalls([runs, runs, cells, cells, cover, hubbed, sealed]);
      const spendAgain = spender.remember();
      return () => Promise.all([release(), spendAgain()]);
    },
    delegatedSend,
    raw,
    ordered,
    failures,
    reusedTokens: spender.reusedTokens,
    streams,
    eventsReceived,
  };
}

/** A caller that offers each token for two calls at once. */
function doubleSpender(
  raw: RawCaller,
  ordered: Ordered,
): { makeCall: MakeCall; remember(): () => Promise<unknown>; reusedTokens: ReadonlySet<string> } {
  const reusedTokens = new Set<string>();
  const offers: MakeCall[] = [];
  const spend = (credential: Uint8Array | undefined, token: string): Promise<void> =>
    ordered({ token }, (order) => resultOf(raw.call({ order, credential, ...limited() })));

  async function offerTwice(): Promise<void> {
    const credential = await raw.token();
    const token = randomUUID();
    const offer = (): Promise<void> => spend(credential, token);
    reusedTokens.add(token);
    offers.push(offer);
    const outcomes = await Promise.allSettled([offer(), offer()]);
    const faults = outcomes.flatMap((outcome) => (outcome.status === 'rejected' ? [outcome.reason] : []));
    if (faults.length === outcomes.length) throw faults.find(({ code }) => code !== 'TOKEN_SPENT') ?? faults[0];
  }

  return {
    reusedTokens,
    // A token that was in hand when the keys were retired is replaced, as the library does for its callers.
    makeCall: () =>
      offerTwice().catch((error) => (reasonFor(error) === 'TOKEN_EXPIRED' ? offerTwice() : Promise.reject(error))),
    remember(): () => Promise<unknown> {
      offers.splice(0, offers.length - TOKENS_BEFORE_FAULT);
      return () => Promise.allSettled(offers.map((offer) => offer()));
    },
  };
}
