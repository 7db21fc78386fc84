import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { DataKeyPlace } from '@tacet/runtime/files';
import { MAY_HAVE_RUN, type Operation } from '@tacet/shared/call';
import { periodAt } from '@tacet/shared/directory';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { covers } from '@tacet/shared/tokens';
import { unlessAborted } from '../abort.ts';
import type { Link } from '../link/index.ts';
import { type AccountSource, type HeldAccount, holdAccount } from './account.ts';
import { Issuance } from './issuance.ts';
import { IssuerClient } from './issuer.ts';
import { TOKEN_RESERVE } from './plan.ts';
import type { Stock } from './stock.ts';
import {
  type Balance,
  balanceOf,
  currentSets,
  type KeySet,
  readBalance,
  voucherSets,
  WalletStore,
  walletFault,
} from './store.ts';
import { realTiming, type Timing, Upkeep } from './upkeep.ts';

/** A spend this soon after a draw for an empty wallet is told to the user. */
const FRESH_MS = 10_000;
/** A gateway can give each of its keys to other accounts. Past this many, the user is told. */
const MANY_KEYS = 8;
/** Pauses before a draw or a change that someone waits for is tried again. Keys that change under it are the usual cause. */
const RETRY_MS = [100, 500, 1500, 3000];
const PASSING_FAULTS = ['TOKEN_KEY_UNLISTED', 'TOKEN_ISSUER_BUSY'] as const;

const JUST_DRAWN =
  'This call spends a token that was just drawn, so the gateway could tie it to your account by timing. ' +
  'Draw ahead with `tacet tokens fetch`, or keep the client running.';
const COPIED =
  'The wallet is a copy or a restored backup. Its tokens were dropped, since showing one twice would join two calls.';
const SPENT_ELSEWHERE =
  "The gateway says that this wallet's tokens were spent elsewhere, so they were dropped. If the wallet was never copied " +
  'or restored, the gateway may want to see which account draws next, so it will not draw for a call. ' +
  'Run `tacet tokens fetch` with the same --data folder, best a while later. A running client need not restart.';
const manyKeys = (count: number): string =>
  `The gateway publishes ${count} token keys, and a call hides only among the accounts that share its key. ` +
  'Ask the operator how many share yours.';

export interface WalletOptions extends DataKeyPlace {
  /** The gateway's Ed25519 public key, base64url. */
  readonly gatewayKey: string;
  /** Without it the wallet spends only what it holds. */
  readonly account?: AccountSource | undefined;
  /** The percentage of the account's quota that this wallet draws. */
  readonly quotaShare?: number | undefined;
  /** For a process that makes a call and ends. Anything it did by the clock would be next to that call, so it does none. */
  readonly oneShot?: boolean;
  readonly onWarning?: ((message: string) => void) | undefined;
  readonly timing?: Timing;
}

/**
 * Opens the wallet for a link's gateway, and keeps it stocked until it is closed.
 * @example
 * const wallet = await openWallet(link, { data, gatewayKey, account });
 * const credential = await wallet.take('billing', 'SendMessage');
 */
export async function openWallet(link: Link, options: WalletOptions): Promise<Wallet> {
  const wallet = new Wallet(link, options);
  await wallet.start().catch((error) => wallet.close().then(() => walletFault(error)));
  return wallet;
}

export class Wallet {
  readonly #link: Link;
  readonly #options: WalletOptions;
  readonly #timing: Timing;
  readonly #account: HeldAccount | undefined;
  readonly #store: WalletStore;
  readonly #issuance: Issuance;
  readonly #upkeep: Upkeep | undefined;
  readonly #closing = new AbortController();
  /** When each warning may be given again. */
  readonly #quietUntil = new Map<string, number>();
  /** The tokens handed out since tokens were last dropped. */
  #handedOut = new WeakSet<Uint8Array>();
  /** The draw for an empty wallet, and the kind of call that it is for. */
  #emptyDraw: { readonly need: string; readonly done: Promise<void> } | undefined;
  #emptyDrawAt = Number.NEGATIVE_INFINITY;
  #waiting = 0;
  #closed: Promise<void> | undefined;

  constructor(link: Link, options: WalletOptions) {
    const { gatewayKey, quotaShare, timing = realTiming } = options;
    const onFault = (error: unknown): void =>
      this.#warn(`Could not get tokens ahead of need: ${messageOf(error)}`, 3_600_000);
    const account = holdAccount(options.account, timing, onFault);
    setMaxListeners(0, this.#closing.signal);
    const store = new WalletStore(options, gatewayKey, () => this.#warn(COPIED));
    const issuance = new Issuance({
      issuer: new IssuerClient(link, gatewayKey, account, store, this.#closing.signal),
      store,
      quotaShare,
      parallel: link.profile === 'cover' ? 1 : 4,
      onSpent: async (stock) => {
        await this.#dropTokens().finally(() => stock.dropAll());
        throw new TacetError('TOKEN_SPENT', SPENT_ELSEWHERE);
      },
    });
    this.#link = link;
    this.#options = options;
    this.#timing = timing;
    this.#account = account;
    this.#store = store;
    this.#issuance = issuance;
    if (options.oneShot) return;
    this.#upkeep = new Upkeep({ link, store, issuance, timing, hasAccount: account !== undefined, onFault });
    void link.closed.then(() => this.close());
  }

  async start(): Promise<void> {
    const [{ directory }, now] = [this.#link, this.#timing.now()];
    if (directory.tokens === 'off') return;
    await this.#store.prune(directory, now);
    await this.#upkeep?.followDirectory();
    const { vouchers, all } = currentSets(directory, now);
    const empty = (await this.#store.of(all)).every(({ worth, doubted }) => worth === 0 && !doubted);
    // Before any call, so that the first ones are as far from it as they can be.
    if (empty && this.#account && vouchers.length > 0) {
      void this.#upkeep?.run(() => this.#drawForEmpty('', () => this.#issuance.drawShares(vouchers, true, 1)));
    }
  }

  /** Removes a token that is good for this call, making change or drawing first if it must. Nothing if the gateway takes none. */
  async take(agent: string, operation: Operation, signal?: AbortSignal): Promise<Uint8Array | undefined> {
    this.#waiting++;
    try {
      for (let drew = false; ; drew = true) {
        const paid = await this.#persist(() => this.#pay(agent, operation, signal), signal);
        if (paid === 'drew') continue;
        if (paid && (drew || this.#timing.now() - this.#emptyDrawAt <= FRESH_MS)) this.#warn(JUST_DRAWN);
        return paid;
      }
    } finally {
      this.#waiting--;
    }
  }

  /**
   * Takes note that the gateway called a token spent. The wallet is then a copy that could not be told from its
   * original, so all its tokens go. Its vouchers may stay, since showing one twice joins no calls.
   */
  async reportSpent(token: Uint8Array): Promise<void> {
    if (this.#handedOut.has(token)) await this.#dropTokens().catch(walletFault);
  }

  async balance(): Promise<Balance> {
    if (this.#link.directory.tokens === 'off') return [];
    if (this.#closed) return readBalance(this.#options, this.#options.gatewayKey);
    return balanceOf(await this.#store.all().catch(walletFault), this.#timing.now());
  }

  /** Draws now for this voucher period and the next, and has `count` tokens at hand for each, as far as the quota allows. */
  async refill(count = TOKEN_RESERVE): Promise<void> {
    if (this.#link.directory.tokens === 'off') return;
    await this.#persist(async () => {
      const sets = this.#drawable(voucherSets(this.#link.directory).filter(({ end }) => this.#timing.now() < end));
      await this.#issuance.drawShares(sets, true, count);
      for (const stock of await this.#store.all()) await stock.mark({ doubted: false });
      for (const stock of await this.#store.of(sets)) await this.#issuance.haveTokens(stock, count);
    });
  }

  /** Whether a wallet that has been stocked lacks its share of a published voucher period. */
  async drawIsDue(): Promise<boolean> {
    if ((await this.#store.all()).length === 0) return false;
    const held = await Promise.all(this.#periods.map((sets) => this.#store.of(sets)));
    return held.some((stocks) => stocks.length === 0 || stocks.some(({ drawn }) => !drawn));
  }

  /** Draws those shares, in no cell that a call could have had. For a `oneShot` wallet whose owner picks the time. */
  async drawAhead(): Promise<void> {
    await this.#persist(async () => {
      for (const sets of this.#periods) await this.#issuance.drawShares(sets, false);
    });
  }

  /** The keys of each voucher period that has not ended. */
  get #periods(): KeySet[][] {
    const sets = voucherSets(this.#link.directory).filter(({ end }) => this.#timing.now() < end);
    return [...new Set(sets.map(({ start }) => start))].map((start) => sets.filter((set) => set.start === start));
  }

  /** Call it before the link's own `close`. What is under way is on disk, and the next run finishes it. */
  close(): Promise<void> {
    this.#closing.abort(new TacetError('WALLET_CLOSED', 'The wallet is closed. Connect again to make more calls.'));
    this.#account?.close();
    this.#closed ??= Promise.allSettled([this.#upkeep?.stop(), this.#emptyDraw?.done]).then(() => this.#store.close());
    return this.#closed;
  }

  async #pay(
    agent: string,
    operation: Operation,
    signal: AbortSignal | undefined,
  ): Promise<Uint8Array | 'drew' | undefined> {
    if (this.#link.directory.tokens === 'off') return undefined;
    if (this.#upkeep) await unlessAborted(this.#upkeep.afterRetirement(), signal);
    const { vouchers, all } = currentSets(this.#link.directory, this.#timing.now());
    let refused: unknown;
    const held = await this.#store.of(all);
    for (const stock of held.filter(({ label }) => covers(label, agent, operation))) {
      try {
        const token = await this.#takeFrom(stock, signal);
        if (token) return token;
      } catch (error) {
        // A scope may have left the gateway's settings. Another may serve, but no draw follows from the gateway's word.
        if (!hasCode(error, 'TOKEN_EXPIRED')) throw error;
        refused = error;
      }
    }
    if (refused) throw refused;
    if (held.some(({ doubted }) => doubted)) throw new TacetError('TOKEN_SPENT', SPENT_ELSEWHERE);
    const sets = this.#drawable(vouchers);
    const draw = (): Promise<void> => this.#issuance.drawFor(sets, agent, operation, !this.#upkeep);
    await unlessAborted(this.#drawForEmpty(`${agent} ${operation}`, draw), signal);
    return 'drew';
  }

  async #takeFrom(stock: Stock, signal: AbortSignal | undefined): Promise<Uint8Array | undefined> {
    for (let waited = false; ; waited = true) {
      const token = await stock.take();
      if (token) {
        this.#handedOut.add(token);
        this.#upkeep?.spent(stock, waited);
        const keys = periodAt(this.#link.directory.periods, this.#timing.now())?.tokenKeys.length ?? 0;
        if (keys > MANY_KEYS) this.#warn(manyKeys(keys), stock.label.end - this.#timing.now());
        return token;
      }
      const changed = await unlessAborted(this.#issuance.changeDown(stock, this.#waiting), signal);
      if (!changed && stock.worth === 0) return undefined;
    }
  }

  /** One at a time. A call of another kind waits for it and then looks again. */
  #drawForEmpty(need: string, draw: () => Promise<void>): Promise<void> {
    if (this.#emptyDraw)
      return this.#emptyDraw.need === need ? this.#emptyDraw.done : this.#emptyDraw.done.catch(() => {});
    const done = draw().finally(() => {
      this.#emptyDraw = undefined;
      this.#emptyDrawAt = this.#timing.now();
    });
    this.#emptyDraw = { need, done };
    return done;
  }

  /** A gateway can call any token spent. Were the wallet then to draw, it would name the account behind any call. */
  async #dropTokens(): Promise<void> {
    this.#handedOut = new WeakSet();
    this.#warn(SPENT_ELSEWHERE);
    const stocks = await this.#store.all();
    try {
      for (const stock of stocks) await stock.mark({ doubted: true });
    } finally {
      for (const stock of stocks) await stock.dropTokens();
    }
  }

  /** Tries again after a fault that may pass. What it throws never reads as though a call might have reached the agent. */
  async #persist<T>(work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    for (let faults = 0; ; faults++) {
      signal?.throwIfAborted();
      this.#closing.signal.throwIfAborted();
      const { directory } = this.#link;
      try {
        return await work();
      } catch (error) {
        signal?.throwIfAborted();
        // The link has already been patient with a lost request, so that gets one more try, as for a gateway's restart.
        const lost = faults === 0 && hasCode(error, 'OUTCOME_UNKNOWN');
        const passing = lost || directory !== this.#link.directory || hasCode(error, ...PASSING_FAULTS);
        const pause = RETRY_MS[faults];
        if (!passing || pause === undefined) throw beforeTheCall(error);
        await sleep(pause);
      }
    }
  }

  #drawable(sets: KeySet[]): KeySet[] {
    if (this.#account && sets.length > 0) return sets;
    const cure = this.#account
      ? 'It offers no vouchers: check the clock, and ask its operator whether it uses an outside issuer or needs an upgrade.'
      : 'Set TACET_ACCOUNT to an account secret from its operator.';
    throw new TacetError(
      'TOKEN_MISSING',
      `This gateway takes a token for each call, and the wallet has none that fits. ${cure}`,
    );
  }

  #warn(message: string, quietMs = FRESH_MS): void {
    if (this.#timing.now() < (this.#quietUntil.get(message) ?? 0)) return;
    this.#quietUntil.set(message, this.#timing.now() + quietMs);
    this.#options.onWarning?.(message);
  }
}

function beforeTheCall(error: unknown): unknown {
  if (!(error instanceof TacetError) || error.code === 'DATA_UNUSABLE') return walletFault(error);
  const message = error.message.replace(MAY_HAVE_RUN, 'No token was drawn, and no call made.');
  if (error.code === 'OUTCOME_UNKNOWN') return new TacetError('ISSUER_UNREACHABLE', message);
  return message === error.message ? error : TacetError.passOn(error.code, message);
}
