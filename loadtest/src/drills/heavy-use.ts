import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { CallReply } from '@tacet/client/link';
import { CALL_ID_BYTES, NO_BYTES } from '@tacet/shared/call';
import { type KeyPeriod, parseAddress, periodAt } from '@tacet/shared/directory';
import { MediaType } from '@tacet/shared/http';
import { pollFrame, Sealer } from '../bench/cells.ts';
import type { Callers } from './callers.ts';
import type { DrillFleet } from './fleet.ts';
import { reasonFor } from './load.ts';
import { CALL_TIMEOUT_MS, type RawCall, resultOf } from './raw-caller.ts';
import { type Instruction, STREAM_CHUNKS } from './tally.ts';

const MB = 1_000_000;
/** A full drill brings more than the two nodes hold. A short one only shows that each heavy use can be staged. */
const SIZES = {
  full: { answer: 50 * MB, event: 2 * MB, array: 30 * MB, offers: 4400, timedMs: 8000 },
  short: { answer: MB, event: MB / 5, array: MB / 2, offers: 100, timedMs: 400 },
};
const SLOW_CALLERS = 6;
const STOPPED_READERS = 8;

/** A token that was taken ahead of its call, and when its key period ends. */
interface HeldToken {
  readonly credential: Uint8Array | undefined;
  readonly until: number;
}

/** One caller's legal but heavy use, beside which the others' small calls must go on. */
interface HeavyUse {
  readonly name: string;
  /** The small call that it is most likely to get in the way of. Resolves to its milliseconds. */
  small(credential: Uint8Array | undefined): Promise<number>;
  readonly everyMs: number;
  /** Resolves once it is under way, to a function that ends it. */
  begin(): Promise<() => unknown>;
}

export interface Times {
  readonly medianMs: number;
  readonly p95Ms: number;
}

/** The times of small calls just before a heavy use, and during it. */
export interface Slowdown {
  readonly beside: string;
  readonly usual: Times;
  readonly during: Times;
  /** Both times are within three times the usual. It depends on the machine, so it does not decide the drill. */
  readonly onTarget: boolean;
}

/** Stages each heavy use in turn. Every call here that fails, the small and the large, is counted as stopped. */
export class HeavyCaller {
  readonly stopped = { count: 0, of: 0 };
  readonly #callers: Callers;
  readonly #relayUrl: string;
  readonly #sizes: (typeof SIZES)['full'];

  constructor(callers: Callers, { addresses }: DrillFleet, length: keyof typeof SIZES) {
    this.#callers = callers;
    this.#relayUrl = parseAddress(addresses.plain).relay;
    this.#sizes = SIZES[length];
  }

  async stage(onBegin: (name: string) => void): Promise<Slowdown[]> {
    const slowdowns: Slowdown[] = [];
    for (const use of this.#all()) {
      // Tokens are taken beforehand, and one call goes untimed, so that no time includes a draw or a cold start.
      const [before, beside] = [await this.#tokensFor(use), await this.#tokensFor(use)];
      await this.#count(use.small(await this.#callers.raw.token()));
      const usual = await this.#time(use, before);
      onBegin(use.name);
      const end = await use.begin();
      const during = await this.#time(use, beside);
      await end();
      const onTarget = during.medianMs <= 3 * usual.medianMs && during.p95Ms <= 3 * usual.p95Ms;
      slowdowns.push({ beside: use.name, usual, during, onTarget });
    }
    return slowdowns;
  }

  #all(): HeavyUse[] {
    const { answer, array } = this.#sizes;
    const { raw, ordered, delegatedSend } = this.#callers;
    const plain: Pick<HeavyUse, 'small' | 'everyMs'> = {
      small: (credential) => ordered({}, (order) => raw.bystander.call('time', order, credential)),
      everyMs: 100,
    };
    return [
      {
        ...plain,
        name: 'huge answers to slow callers',
        begin: () => this.#leaveOpen(SLOW_CALLERS, { bytes: answer }, { profile: 'cover' }, true),
      },
      { ...plain, name: 'callers that stop reading', begin: () => this.#stopReading() },
      {
        name: 'a flood of unfinished offers',
        small: () => timed(delegatedSend()),
        everyMs: 200,
        begin: () => this.#floodOffers(),
      },
      {
        ...plain,
        name: 'a huge array of numbers',
        begin: async () => {
          const part = `{"data":[${'1.0,'.repeat(array / 4)}1.0]}`;
          const sent = this.#count(resultOf(this.#call({}, { part })).catch(unlessTooLarge));
          return () => sent;
        },
      },
      {
        name: 'an upload in the same lane',
        small: (credential) => timed(resultOf(this.#call({}, { credential, profile: 'cover' }))),
        everyMs: 700,
        begin: () =>
          this.#leaveOpen(
            1,
            {},
            { profile: 'cover', part: `{"text":"${randomBytes(MB).toString('base64url')}"}` },
            false,
          ),
      },
    ];
  }

  #call(order: Omit<Instruction, 'ran'>, call: Partial<RawCall> = {}): Promise<CallReply> {
    const { raw, ordered } = this.#callers;
    return ordered(order, (each) => raw.call({ order: each, signal: AbortSignal.timeout(CALL_TIMEOUT_MS), ...call }));
  }

  /** Starts calls that would take hours. Some may wait for room, so only the first answer is awaited. */
  async #leaveOpen(
    count: number,
    order: Omit<Instruction, 'ran'>,
    call: Partial<RawCall>,
    answered: boolean,
  ): Promise<() => unknown> {
    const cut = new AbortController();
    const unlessCut = (error: unknown): void => {
      if (!cut.signal.aborted) throw error;
    };
    const calls = Array.from({ length: count }, () =>
      this.#count(this.#call(order, { ...call, signal: cut.signal }).catch(unlessCut)),
    );
    if (answered) await Promise.race([...calls, sleep(CALL_TIMEOUT_MS, undefined, { ref: false })]);
    return () => {
      cut.abort();
      return Promise.all(calls);
    };
  }

  async #stopReading(): Promise<() => unknown> {
    const bytes = this.#sizes.event;
    const readAll = async (reply: Promise<CallReply>, least: number): Promise<void> => {
      let read = 0;
      for await (const piece of (await reply).body) read += piece.length;
      if (read < least) throw new Error('The answer was cut short.');
    };
    const unread = Array.from({ length: STOPPED_READERS }, () => this.#call({ bytes }, { stream: true }));
    await Promise.allSettled(unread);
    return async () => {
      await this.#count(readAll(this.#call({ bytes }), bytes));
      await Promise.all(unread.map((reply) => this.#count(readAll(reply, bytes * STREAM_CHUNKS.length))));
    };
  }

  /** Opens offers whose requests never become whole: enough to take every place, and then a hundred a second. */
  async #floodOffers(): Promise<() => unknown> {
    const open = async (): Promise<unknown> => {
      const now = Date.now();
      const sealer = new Sealer(periodAt(this.#callers.raw.link.directory.periods, now) as KeyPeriod);
      const target = { agent: 'guarded', operation: 'GetChannelOffer', credential: NO_BYTES, length: 200 } as const;
      const opening = { ...target, minute: Math.floor(now / 60_000) };
      const body = sealer.cell({ ...pollFrame(randomBytes(CALL_ID_BYTES), 1), opening }).bytes;
      const response = await fetch(this.#relayUrl, {
        method: 'POST',
        headers: { 'content-type': MediaType.request },
        body,
      });
      return response.arrayBuffer();
    };
    const burst = (count: number): Promise<unknown> => Promise.allSettled(Array.from({ length: count }, open));
    for (let sent = 0; sent < this.#sizes.offers; sent += 25) await burst(25);
    let flooding = true;
    const flood = (async (): Promise<void> => {
      while (flooding) await Promise.all([burst(5), sleep(50)]);
    })();
    return () => {
      flooding = false;
      return flood;
    };
  }

  async #tokensFor({ everyMs }: HeavyUse): Promise<HeldToken[]> {
    const { raw } = this.#callers;
    const tokens: HeldToken[] = [];
    while (tokens.length * everyMs < this.#sizes.timedMs) {
      const until = periodAt(raw.link.directory.periods, Date.now())?.end ?? 0;
      tokens.push({ until, credential: await raw.token() });
    }
    return tokens;
  }

  /** Starts small calls by the clock and not one after another, so that a stall shows in as many as it would delay. */
  async #time({ small, everyMs }: HeavyUse, tokens: readonly HeldToken[]): Promise<Times> {
    const times: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (const { credential, until } of tokens) {
      // A token that has expired meanwhile would count as a call that the heavy caller stopped.
      const token = Date.now() < until ? Promise.resolve(credential) : this.#callers.raw.token();
      calls.push(this.#count(token.then(small).then((ms) => times.push(ms))));
      await sleep(everyMs);
    }
    await Promise.all(calls);
    times.sort((a, b) => a - b);
    const at = (share: number): number => Math.round(times[Math.ceil(share * times.length) - 1] ?? 0);
    return { medianMs: at(0.5), p95Ms: at(0.95) };
  }

  async #count(call: Promise<unknown>): Promise<void> {
    this.stopped.of++;
    await call.catch(() => this.stopped.count++);
  }
}

async function timed(call: Promise<unknown>): Promise<number> {
  const began = performance.now();
  await call;
  return performance.now() - began;
}

/** A quick refusal is as good an answer to such a message as any. */
function unlessTooLarge(error: unknown): void {
  if (reasonFor(error) !== 'TOO_LARGE') throw error;
}
