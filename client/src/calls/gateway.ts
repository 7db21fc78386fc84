import { randomInt } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '@tacet/runtime/limits';
import type { Operation } from '@tacet/shared/call';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { callDelay, secureRandom } from '@tacet/shared/pacing';
import { linkClosed } from '../destination/destination.ts';
import type { CallReply, CallRequest, Link } from '../link/index.ts';
import type { Wallet } from '../tokens/index.ts';

/** A first request that is reset fails at once, and the next may well work. */
const QUICK = { tries: 3, withinMs: 4000, pauseMs: 200 };
const RETRY = { firstMs: 1000, maxMs: 15_000 };

type PaidRequest = Omit<CallRequest, 'agent' | 'operation' | 'credential' | 'signal'>;

interface GatewayClientOptions {
  openLink(): Promise<Link>;
  openWallet(link: Link): Promise<Wallet>;
  /** Called each time that calls become possible again. */
  restored(): Promise<void>;
  warn(message: string): void;
  /** The mean wait before each paid call. */
  readonly callDelayMs?: number | undefined;
}

/**
 * Pays for calls to one gateway, and keeps its link and wallet open. While it has none, calls fail with the cause, and it tries again at times
 * that follow only from its own failures: a try set off by a call would show the call.
 */
export class GatewayClient {
  readonly key: string;
  /** The link, if one is open. Calls need the wallet too. */
  open: Link | undefined;
  readonly #options: GatewayClientOptions;
  readonly #stop = new AbortController();
  readonly #takes = new Set<Promise<unknown>>();
  #wallet: Wallet | undefined;
  #fault: unknown = linkClosed();
  /** The first try, while the session runs without waiting for it. */
  #late: Promise<void> | undefined;

  constructor(key: string, options: GatewayClientOptions) {
    this.key = key;
    this.#options = options;
    // Each call that is waiting out its delay listens to it.
    setMaxListeners(0, this.#stop.signal);
  }

  /** Why no call can be made, or nothing if one can. */
  get fault(): unknown {
    return this.open && this.#wallet ? undefined : this.#fault;
  }

  /** Throws the cause while the gateway cannot be called. So does `wallet`. */
  get link(): Link {
    if (this.fault) throw this.fault;
    return this.open as Link;
  }

  get wallet(): Wallet {
    if (this.fault) throw this.fault;
    return this.#wallet as Wallet;
  }

  /** Makes a call that costs a token. `compose` runs once the token is in hand, since a cA2A challenge is short-lived. */
  async paid(
    agent: string,
    operation: Operation,
    signal: AbortSignal | undefined,
    compose: () => Promise<PaidRequest>,
  ): Promise<CallReply> {
    const attempt = async (): Promise<CallReply> => {
      signal?.throwIfAborted();
      const take = this.wallet.take(agent, operation, signal);
      this.#takes.add(take);
      const credential = await take.finally(() => this.#takes.delete(take));
      return this.link.call({ ...(await compose()), agent, operation, credential, signal }).catch(async (error) => {
        if (credential && error?.code === 'TOKEN_SPENT') await this.wallet.reportSpent(credential);
        throw error;
      });
    };
    if (this.#late) await this.#arrival(signal);
    await this.#delay(signal);
    // The token is chosen by the directory, which is old after a sleep.
    await this.link.wake();
    for (let tries = 1; ; tries++) {
      const { directory } = this.link;
      try {
        return await attempt();
      } catch (error) {
        // These refusals come before the agent is called, so another try cannot run the call twice.
        if (!hasCode(error, 'TOKEN_EXPIRED', 'TOKEN_SPENT')) throw error;
        // A retirement can end two tokens: one as the keys go, and the next while its call waits for the new keys.
        if (tries >= (directory === this.link.directory ? 2 : 3)) throw error;
      }
    }
  }

  /** Lets the session start while `opening`, the first try at the link, is still out. Paid calls wait for how it ends. */
  openLate(opening: Promise<unknown>): void {
    this.#fault = new TacetError('GATEWAY_UNREACHABLE', 'The gateway has not answered yet. No call was made.');
    this.#late = this.#complete(opening)
      .catch(() => {})
      .then(() => {
        this.#late = undefined;
      });
  }

  async #arrival(signal: AbortSignal | undefined): Promise<void> {
    const either = AbortSignal.any(signal ? [signal, this.#stop.signal] : [this.#stop.signal]);
    if (!either.aborted) await Promise.race([this.#late, once(either, 'abort')]);
    signal?.throwIfAborted();
    if (this.#stop.signal.aborted) throw linkClosed();
  }

  /** Waits out the call delay. Nothing is spent or sent before its end, so a call that is aborted meanwhile did not run. */
  async #delay(signal: AbortSignal | undefined): Promise<void> {
    const { callDelayMs } = this.#options;
    if (!callDelayMs) return;
    signal?.throwIfAborted();
    if (this.fault) throw this.fault;
    const early = new AbortController();
    const end = (): void => early.abort();
    const causes = [signal, this.#stop.signal];
    for (const cause of causes) cause?.addEventListener('abort', end);
    await sleep(callDelay(callDelayMs, secureRandom), undefined, { signal: early.signal }).catch(() => {});
    for (const cause of causes) cause?.removeEventListener('abort', end);
    signal?.throwIfAborted();
    if (this.#stop.signal.aborted) throw linkClosed();
  }

  /** Opens the link. If that fails it rejects, and calls fail with the same error. */
  async openLink(): Promise<void> {
    const startedAt = performance.now();
    for (let tries = 1; !this.open; tries++) {
      try {
        this.open = await this.#options.openLink();
      } catch (error) {
        this.#fault = error;
        const reset = hasCode(error, 'RELAY_UNREACHABLE');
        if (!reset || tries === QUICK.tries || performance.now() - startedAt > QUICK.withinMs) throw error;
        await sleep(QUICK.pauseMs);
      }
    }
  }

  /** Opens the wallet, if a link is open. If that fails it rejects, and calls fail with the same error. */
  async openWallet(): Promise<void> {
    try {
      if (this.open) this.#wallet ??= await this.#options.openWallet(this.open);
    } catch (error) {
      this.#fault = error;
      throw error;
    }
  }

  /** Opens the wallet again, as for another account. It holds the same tokens, and calls that wait for one still get it. */
  async renewWallet(): Promise<void> {
    const [old, link] = [this.#wallet, this.open];
    if (!old || !link) return;
    const fresh = await this.#options.openWallet(link);
    if (this.#wallet !== old || this.#stop.signal.aborted) return fresh.close();
    this.#wallet = fresh;
    Promise.allSettled(this.#takes)
      .then(() => old.close())
      .catch(() => {});
  }

  /** Replaces whatever is missing or closes, until `stop`. Once `until` has passed it resolves instead. */
  async keepOpen(until: number): Promise<void> {
    const { signal } = this.#stop;
    if (this.#late) await this.#late;
    for (let failures = 0; !signal.aborted; failures++) {
      if (!this.fault) {
        const { link } = this;
        const since = performance.now();
        await link.closed;
        if (signal.aborted || Date.now() >= until) return;
        const wallet = this.#wallet;
        [this.open, this.#wallet, this.#fault] = [undefined, undefined, linkClosed()];
        await wallet?.close().catch(() => {});
        if (performance.now() - since > RETRY.maxMs) failures = 0;
      }
      this.#options.warn(`One gateway cannot be called for now, and will be tried again. ${messageOf(this.#fault)}`);
      const waitMs = backoffMs(failures, RETRY);
      await sleep(randomInt(waitMs / 2, waitMs), undefined, { signal }).catch(() => {});
      if (signal.aborted || Date.now() >= until) return;
      await this.#complete(this.openLink()).catch(() => {});
    }
  }

  /** `stop` does not wait for a slow try, so what opens after it is closed here. */
  async #complete(opening: Promise<unknown>): Promise<void> {
    const { signal } = this.#stop;
    const owners = this.open;
    await opening;
    if (signal.aborted) return owners ? undefined : this.open?.destroy();
    await this.openWallet();
    // What is restored may itself make calls.
    this.#late = undefined;
    await (signal.aborted ? this.#wallet?.close() : this.#options.restored());
  }

  /** Ends the tries and closes the wallet. The link is the owner's to close. */
  async stop(): Promise<void> {
    this.#stop.abort();
    await this.#wallet?.close();
  }
}
