import { randomInt } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Operation } from '@tacet/shared/call';
import { type KeyPeriod, periodAt } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { covers } from '@tacet/shared/tokens';
import type { Link } from '../link/link.ts';
import { Drawer } from './drawer.ts';
import { type Balance, nameOf, Shelves, walletFault } from './shelves.ts';
import { Demand, nextRoundIn } from './stock.ts';
import { Supplier } from './supplier.ts';

/** A spend this soon after a draw for an empty wallet is told to the user. */
const FRESH_MS = 10_000;
const CLOSE_GRACE_MS = 2000;
/** Pauses before a draw is tried again. Keys that change under a draw are the usual cause. */
const RETRY_MS = [100, 500, 1500, 3000];
const PASSING_FAULTS = /^(TOKEN_KEY_UNKNOWN|TOKEN_KEY_UNLISTED|TOKEN_ISSUER_BUSY|OUTCOME_UNKNOWN)$/;

export interface WalletOptions {
  /** The client's data folder. */
  readonly data: string;
  /** The gateway's Ed25519 public key, base64url. */
  readonly gatewayKey: string;
  /** Without it the wallet spends only what it holds. */
  readonly account?: string | undefined;
  /** For a process that makes a call and ends. Any draw would be next to that call, so it draws only when empty. */
  readonly oneShot?: boolean;
  readonly onWarning?: ((message: string) => void) | undefined;
}

export interface Wallet {
  /** Removes a token that is good for this call, drawing first if it must. Nothing if the gateway takes no tokens. */
  take(agent: string, operation: Operation, signal?: AbortSignal): Promise<Uint8Array | undefined>;
  balance(): Promise<Balance>;
  /** Tops up each of the account's scopes now, for this key period and the next, as far as the quota allows. */
  refill(count?: number): Promise<void>;
  /** Call it before the link's own `close`. */
  close(): Promise<void>;
}

/**
 * Opens the wallet for a link's gateway and, given an account, keeps it stocked until it is closed.
 * @example
 * const wallet = await openWallet(link, { data, gatewayKey, account });
 * const credential = await wallet.take('billing', 'SendMessage');
 */
export async function openWallet(link: Link, options: WalletOptions): Promise<Wallet> {
  const shelves = new Shelves(options.data, options.gatewayKey);
  await shelves.prune(link.directory, Date.now()).catch(walletFault);
  return new OpenWallet(link, shelves, options);
}

class OpenWallet implements Wallet {
  readonly #link: Link;
  readonly #shelves: Shelves;
  readonly #options: WalletOptions;
  readonly #drawer: Drawer | undefined;
  readonly #closing = new AbortController();
  readonly #demand = new Map<string, Demand>();
  #waiting = 0;
  #toppingUp = false;
  #nextTopUp: { ahead: boolean } | undefined;
  #lastFault = '';
  #warnedOf: number | undefined;

  constructor(link: Link, shelves: Shelves, options: WalletOptions) {
    this.#link = link;
    this.#shelves = shelves;
    this.#options = options;
    const { signal } = this.#closing;
    setMaxListeners(0, signal);
    const secret = options.account?.trim();
    if (secret) this.#drawer = new Drawer(link, new Supplier(link, options.gatewayKey, secret), shelves, signal);
    if (!secret || options.oneShot) return;

    const stopWatching = link.onDirectory(() => this.#stockNewKeys());
    signal.addEventListener('abort', stopWatching, { once: true });
    void link.closed.then(() => this.#stop());
    this.#stockNewKeys();
    void this.#keepStocked();
  }

  async take(agent: string, operation: Operation, signal?: AbortSignal): Promise<Uint8Array | undefined> {
    for (let faults = 0; ; ) {
      signal?.throwIfAborted();
      this.#closing.signal.throwIfAborted();
      if (this.#link.directory.tokens === 'off') return undefined;
      const token = await this.#takeHeld(agent, operation).catch(walletFault);
      if (token) return token;

      const drawer = this.#needDrawer();
      const directory = this.#link.directory;
      this.#waiting++;
      try {
        const drawn = await unlessAborted(
          drawer.drawFor(agent, operation, () => this.#waiting),
          signal,
        );
        if (drawn === 0 && faults++ > RETRY_MS.length) {
          throw new TacetError(
            'QUOTA_EXCEEDED',
            'The issuer gives no more tokens. Ask the operator to raise the quota.',
          );
        }
        // The gateway has seen this wallet run dry, so filling it now tells it nothing more.
        if (drawn > 0 && !this.#options.oneShot) void this.#topUp({ ahead: false });
      } catch (error) {
        signal?.throwIfAborted();
        // A top-up or another process may have drawn the last of the quota meanwhile.
        await unlessAborted(drawer.settled(), signal);
        const late = await this.#takeHeld(agent, operation).catch(walletFault);
        if (late) return late;
        const passing =
          directory !== this.#link.directory || (error instanceof TacetError && PASSING_FAULTS.test(error.code));
        const pause = RETRY_MS[faults++];
        if (!passing || pause === undefined) throw drawFault(error);
        await sleep(pause);
      } finally {
        this.#waiting--;
      }
    }
  }

  balance(): Promise<Balance> {
    return this.#shelves.balance(Date.now()).catch(walletFault);
  }

  async refill(count?: number): Promise<void> {
    if (this.#link.directory.tokens === 'off') return;
    await this.#needDrawer()
      .topUp((scope) => count ?? this.#demandFor(scope).target, { eager: true })
      .catch((error) => Promise.reject(drawFault(error)));
  }

  async close(): Promise<void> {
    // A batch in flight is paid for. But under `cover` the time of closing must not depend on one.
    if (this.#link.profile !== 'cover') {
      await Promise.race([this.#drawer?.settled(), sleep(CLOSE_GRACE_MS, undefined, { ref: false })]);
    }
    this.#stop();
  }

  #stop(): void {
    this.#closing.abort(new TacetError('WALLET_CLOSED', 'The wallet is closed. Connect again to make more calls.'));
  }

  async #takeHeld(agent: string, operation: Operation): Promise<Uint8Array | undefined> {
    const period = this.#period();
    for (const shelf of period ? await this.#shelves.of(period) : []) {
      const token = covers(shelf.label, agent, operation) && (await shelf.take());
      if (!token) continue;
      this.#demandFor(shelf.label.scope).spend();
      this.#warnIfFresh(this.#drawer?.restockedAt(nameOf(shelf.label)), shelf.label.start);
      return token;
    }
    return undefined;
  }

  #warnIfFresh(drawnAt: number | undefined, validFrom: number): void {
    if (drawnAt === undefined || drawnAt < validFrom || drawnAt === this.#warnedOf) return;
    if (Date.now() - drawnAt > FRESH_MS) return;
    this.#warnedOf = drawnAt;
    this.#options.onWarning?.(
      'This call spends a token that was just drawn, so the gateway could tie it to your account by timing. ' +
        'Draw ahead with `tacet tokens fetch`, or keep the client running.',
    );
  }

  async #keepStocked(): Promise<void> {
    const { signal } = this.#closing;
    while (!signal.aborted) {
      const period = this.#period();
      const wait = nextRoundIn(
        period ? period.end - period.start : Number.POSITIVE_INFINITY,
        randomInt(2 ** 32) / 2 ** 32,
      );
      await sleep(wait, undefined, { signal, ref: false }).catch(() => {});
      for (const demand of this.#demand.values()) demand.endRound();
      void this.#topUp({ ahead: true });
    }
  }

  /** At a first start or after a retirement no token exists yet, whatever the use; so the draw need not wait. */
  #stockNewKeys(): void {
    const period = this.#period();
    if (!period) return;
    this.#shelves
      .of(period)
      .then((shelves) => (shelves.length === 0 ? this.#topUp({ ahead: false }) : undefined))
      .catch((error) => this.#report(error));
  }

  /** One at a time. Those asked for meanwhile become a single further one. */
  async #topUp({ ahead }: { ahead: boolean }): Promise<void> {
    this.#nextTopUp = { ahead: ahead || !!this.#nextTopUp?.ahead };
    if (this.#toppingUp) return;
    this.#toppingUp = true;
    while (this.#nextTopUp && !this.#closing.signal.aborted && this.#link.directory.tokens !== 'off') {
      const reach = this.#nextTopUp;
      this.#nextTopUp = undefined;
      try {
        await this.#shelves.prune(this.#link.directory, Date.now());
        await this.#drawer?.topUp((scope) => this.#demandFor(scope).target, reach);
        this.#lastFault = '';
      } catch (error) {
        this.#report(error);
      }
    }
    this.#toppingUp = false;
  }

  #report(error: unknown): void {
    const fault = messageOf(error);
    if (this.#closing.signal.aborted || fault === this.#lastFault) return;
    this.#lastFault = fault;
    this.#options.onWarning?.(`Could not draw tokens ahead: ${fault}`);
  }

  #period(): KeyPeriod | undefined {
    return periodAt(this.#link.directory.periods, Date.now());
  }

  #demandFor(scope: string): Demand {
    const demand = this.#demand.get(scope) ?? new Demand();
    this.#demand.set(scope, demand);
    return demand;
  }

  #needDrawer(): Drawer {
    if (this.#drawer) return this.#drawer;
    throw new TacetError(
      'TOKEN_MISSING',
      'This gateway takes a token for each call, and the wallet has none that fits. ' +
        'Set TACET_ACCOUNT to an account secret from its operator.',
    );
  }
}

/** A draw's fault must not read as though the call that waited for it might have reached the agent. */
function drawFault(error: unknown): unknown {
  if (!(error instanceof TacetError)) return walletFault(error);
  if (error.code !== 'OUTCOME_UNKNOWN') return error;
  return new TacetError('TOKEN_ISSUER_BUSY', 'The gateway keeps losing the request for tokens. Try again later.');
}

/** Stops waiting for work that others share, without stopping the work. */
function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}
