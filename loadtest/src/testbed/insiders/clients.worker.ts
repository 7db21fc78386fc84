/** Ordinary `cover` clients, each with its own account, wallet and clock. */
import { AsyncLocalStorage } from 'node:async_hooks';
import type { Transport } from '@a2a-js/sdk/client';
import type { Session } from '@tacet/client';
import { openLocalLink } from '@tacet/client/link';
import { openSessionWith } from '@tacet/client/sdk';
import { saying } from '../../agent/saying.ts';
import { serveThread } from '../../rig/threads.ts';
import { cardAt } from '../live/card.ts';
import { watchLateness } from '../live/lateness.ts';

/** The clients share this thread, so its clocks are set off by the offset of whichever client is running. */
const clockOffset = new AsyncLocalStorage<number>();
for (const clock of [Date, performance]) {
  const now = clock.now.bind(clock);
  clock.now = (): number => now() + (clockOffset.getStore() ?? 0);
}

export interface CrowdMember {
  readonly address: string;
  readonly account: string;
  readonly data: string;
  /** Whole milliseconds. */
  readonly clockOffsetMs: number;
}

interface Client extends CrowdMember {
  readonly session: Session;
  readonly transport: Transport;
}

export class Clients {
  readonly #clients = new Map<number, Client>();
  #lateness: (() => number) | undefined;

  async join(index: number, member: CrowdMember): Promise<void> {
    const { address, account, data, clockOffsetMs } = member;
    await clockOffset.run(clockOffsetMs, async () => {
      const options = { profile: 'cover', account, data, onWarning: (): void => {} } as const;
      const session = await openSessionWith([address], options, { openLink: openLocalLink });
      const transport = await session.transport.create(address, cardAt(address));
      this.#clients.set(index, { ...member, session, transport });
    });
  }

  /** A call that is answered at once. */
  async send(index: number): Promise<void> {
    await this.#as(index, ({ transport }) => transport.sendMessage(saying('reply hello')));
  }

  /** A stream on which the agent is silent for this long. */
  async wait(index: number, ms: number): Promise<void> {
    this.#lateness ??= watchLateness();
    await this.#as(index, async ({ transport }) => {
      for await (const _ of transport.sendMessageStream(saying(`delay ${ms}`)));
    });
  }

  /** Resolves to how late this thread has run on average since the first `wait`, in milliseconds. */
  async leave(): Promise<number> {
    const lateMs = this.#lateness?.() ?? 0;
    await Promise.all([...this.#clients.keys()].map((index) => this.#as(index, ({ session }) => session.destroy())));
    return lateMs;
  }

  #as<T>(index: number, act: (client: Client) => Promise<T>): Promise<T> {
    const client = this.#clients.get(index) as Client;
    return clockOffset.run(client.clockOffsetMs, act, client);
  }
}

serveThread(new Clients());
