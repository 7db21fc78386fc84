import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Operation } from '@tacet/shared/call';
import { MAY_HAVE_RUN } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { covers } from '@tacet/shared/tokens';
import type { Link } from '../link/link.ts';
import { Drawer } from './drawer.ts';
import { spendingPeriod } from './period.ts';
import { Restocker } from './restocker.ts';
import { type Balance, nameOf, Shelves, walletFault } from './shelves.ts';
import { Demand, Floor } from './stock.ts';
import { Supplier } from './supplier.ts';

/** A spend this soon after a draw for an empty wallet is told to the user. */
const FRESH_MS = 10_000;
/** A gateway can give each of its keys to other accounts. Past this many, the user is told. */
const MANY_KEYS = 8;
const CLOSE_GRACE_MS = 2000;
/** Pauses before a draw is tried again. Keys that change under a draw are the usual cause. */
const RETRY_MS = [100, 500, 1500, 3000];
const PASSING_FAULTS = /^(TOKEN_(KEY_UNKNOWN|KEY_UNLISTED|ISSUER_BUSY|REQUEST_TOO_LARGE)|OUTCOME_UNKNOWN)$/;

const JUST_DRAWN =
  'This call spends a token that was just drawn, so the gateway could tie it to your account by timing. ' +
  'Draw ahead with `tacet tokens fetch`, or keep the client running.';
const manyKeys = (count: number): string =>
  `The gateway publishes ${count} token keys, and a call hides only among the accounts that share its key. ` +
  'Ask the operator how many share yours.';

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
  readonly #onWarning: WalletOptions['onWarning'];
  readonly #drawer: Drawer | undefined;
  readonly #restocker: Restocker | undefined;
  readonly #closing = new AbortController();
  /** When each warning may be given again. */
  readonly #quietUntil = new Map<string, number>();
  #waiting = 0;

  constructor(link: Link, shelves: Shelves, { gatewayKey, account, oneShot, onWarning }: WalletOptions) {
    this.#link = link;
    this.#shelves = shelves;
    this.#onWarning = onWarning;
    const closed = this.#closing.signal;
    setMaxListeners(0, closed);
    const secret = account?.trim();
    if (!secret) return;
    this.#drawer = new Drawer(link, new Supplier(link, gatewayKey, secret), shelves, closed);
    if (oneShot) return;
    this.#restocker = new Restocker({ link, shelves, drawer: this.#drawer, closed, onWarning });
    void link.closed.then(() => this.#stop());
  }

  async take(agent: string, operation: Operation, signal?: AbortSignal): Promise<Uint8Array | undefined> {
    for (let faults = 0, waited = false; ; waited = true) {
      signal?.throwIfAborted();
      this.#closing.signal.throwIfAborted();
      if (this.#link.directory.tokens === 'off') return undefined;
      const token = await this.#takeHeld(agent, operation, waited).catch(walletFault);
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
        if (drawn > 0) void this.#restocker?.topUp({ floor: Floor.routine, ahead: false });
      } catch (error) {
        signal?.throwIfAborted();
        // A top-up or another process may have drawn the last of the quota meanwhile.
        await unlessAborted(drawer.settled(), signal);
        const late = await this.#takeHeld(agent, operation, true).catch(walletFault);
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
    const target = (scope: string): number => count ?? (this.#restocker?.demandFor(scope) ?? new Demand()).target;
    await this.#needDrawer()
      .topUp((scope, held) => target(scope) - held, { eager: true })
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

  /** `waited` says that the account's secret was shown for this very call. */
  async #takeHeld(agent: string, operation: Operation, waited: boolean): Promise<Uint8Array | undefined> {
    const period = spendingPeriod(this.#link.directory);
    if (!period) return undefined;
    for (const shelf of await this.#shelves.of(period)) {
      const token = covers(shelf.label, agent, operation) && (await shelf.take());
      if (!token) continue;
      this.#restocker?.demandFor(shelf.label.scope).spend();
      const drawnAt = this.#drawer?.restockedAt(nameOf(shelf.label)) ?? 0;
      if (waited || (drawnAt >= period.start && Date.now() - drawnAt <= FRESH_MS)) this.#warn(JUST_DRAWN);
      if (period.tokenKeys.length > MANY_KEYS) this.#warn(manyKeys(period.tokenKeys.length), period.end - Date.now());
      return token;
    }
    return undefined;
  }

  #warn(message: string, quietMs = FRESH_MS): void {
    if (Date.now() < (this.#quietUntil.get(message) ?? 0)) return;
    this.#quietUntil.set(message, Date.now() + quietMs);
    this.#onWarning?.(message);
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
  if (error.code === 'OUTCOME_UNKNOWN') {
    return new TacetError('TOKEN_ISSUER_BUSY', 'The gateway keeps losing the request for tokens. Try again later.');
  }
  const message = error.message.replace(MAY_HAVE_RUN, 'No token was drawn, and no call made.');
  return message === error.message ? error : new TacetError(error.code, message);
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
