import type { Operation } from '@tacet/shared/call';
import { hasCode, TacetError } from '@tacet/shared/errors';
import { CHANGE_COUNT, covers, MAX_DRAW, VOUCHER_VALUES, type VoucherOffer, widestFirst } from '@tacet/shared/tokens';
import { type IssuerClient, idOf } from './issuer.ts';
import { FIRST_DRAW, shareOf, vouchersFor } from './plan.ts';
import type { Stock } from './stock.ts';
import type { KeySet, WalletStore } from './store.ts';

interface IssuanceOptions {
  readonly issuer: IssuerClient;
  readonly store: WalletStore;
  readonly quotaShare: number | undefined;
  /** How many vouchers may be changed at once. */
  readonly parallel: number;
  /** Called when the gateway says that a voucher has been changed before. What it throws takes the refusal's place. */
  onSpent(stock: Stock): Promise<never>;
}

/** Carries out draws and changes between the issuer and the wallet's store. When to do so is not its concern. */
export class Issuance {
  readonly #options: IssuanceOptions;
  readonly #changing = new Map<Stock, Promise<void>>();

  constructor(options: IssuanceOptions) {
    this.#options = options;
  }

  /** Draws the share of each of the account's scopes among these keys, unless that has been done, and up to `least` calls. */
  async drawShares(sets: readonly KeySet[], urgent: boolean, least?: number): Promise<void> {
    const held = await this.#options.store.of(sets);
    // Even asking for the offers names the account.
    if (least === undefined && held.length > 0 && held.every(({ drawn }) => drawn)) return;
    for (const stock of held) if (await this.#finishDraws(stock, urgent)) await stock.mark({ drawn: true });
    for (const { stock, offer } of await this.#offers(sets, urgent)) {
      const missing = Math.max(0, (least ?? 0) - stock.worth);
      if (!stock.drawn || missing > 0)
        await this.#draw(stock, offer, shareOf(offer, this.#options.quotaShare), missing, urgent);
      await stock.mark({ drawn: true });
    }
    // What is no longer offered need not be asked for again.
    for (const stock of held) await stock.mark({ drawn: true });
  }

  /** Draws for a call that found nothing to pay with. `sparing` takes little for a wallet's first draw in a period. */
  async drawFor(sets: readonly KeySet[], agent: string, operation: Operation, sparing: boolean): Promise<void> {
    const held = await this.#options.store.of(sets);
    for (const stock of held) if (await this.#finishDraws(stock, true)) return;
    const fitting = (await this.#offers(sets, true)).filter(({ offer }) => covers(offer, agent, operation));
    // The operator may have widened a scope, or another process may have drawn meanwhile.
    if (fitting.some(({ stock }) => stock.worth > 0)) return;
    const chosen = fitting.find(({ offer }) => offer.remaining > 0);
    if (chosen) {
      const { stock, offer } = chosen;
      const share = shareOf(offer, this.#options.quotaShare);
      const calls = sparing && !held.includes(stock) ? Math.min(share, FIRST_DRAW) : share;
      await this.#draw(stock, offer, calls, 0, true);
      if (calls === share) await stock.mark({ drawn: true });
    } else if (fitting[0]) {
      // The last of the quota may be in another process's open draw.
      for (const { stock } of fitting) if ((await this.#finishDraws(stock, true)) || stock.worth > 0) return;
      const { scope, end } = fitting[0].stock.label;
      const until = `${new Date(end).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
      const message = `No tokens left for scope ${scope} until ${until}. Ask the operator to raise the quota.`;
      throw new TacetError('QUOTA_EXCEEDED', message);
    } else {
      const call = agent ? `${operation} on ${agent}` : operation;
      const message = `No scope of this account allows ${call} in this period. Ask the operator for one that does.`;
      throw new TacetError('TOKEN_SCOPE', message);
    }
  }

  /** Makes change until the stock has this many tokens, or no vouchers. */
  async haveTokens(stock: Stock, count: number): Promise<void> {
    const missing = (): number => count - (stock.counts[0] ?? 0);
    while (missing() > 0 && (await this.changeDown(stock, missing())));
  }

  /** One step towards this many more tokens: changes the smallest vouchers that the stock has. False if it has none. */
  async changeDown(stock: Stock, tokens: number): Promise<boolean> {
    const value = VOUCHER_VALUES.find((each, index) => each > 1 && stock.counts[index]);
    if (value === undefined) return false;
    const count = value === CHANGE_COUNT ? Math.min(this.#options.parallel, Math.ceil(tokens / CHANGE_COUNT)) : 1;
    await this.change(stock, value, Math.max(1, count));
    return true;
  }

  /** If a change is under way on this stock, it waits for that one instead. */
  change(stock: Stock, value: number, count = 1): Promise<void> {
    const work =
      this.#changing.get(stock) ?? this.#change(stock, value, count).finally(() => this.#changing.delete(stock));
    this.#changing.set(stock, work);
    return work;
  }

  async #change(stock: Stock, value: number, count: number): Promise<void> {
    const changes = (await stock.orders(value, count)).map(async (order) =>
      stock.complete(order, await this.#options.issuer.fill(stock.label, order)),
    );
    await Promise.allSettled(changes);
    await Promise.all(changes).catch((error) =>
      hasCode(error, 'TOKEN_SPENT') ? this.#options.onSpent(stock) : Promise.reject(error),
    );
  }

  /** Widest scope first. Keys that are not in the signed directory could be this account's alone, and are left out. */
  async #offers(sets: readonly KeySet[], urgent: boolean): Promise<{ stock: Stock; offer: VoucherOffer }[]> {
    const offers = await this.#options.issuer.offers(urgent);
    const listed = sets.flatMap((set) => {
      const id = idOf(set);
      const offer = offers.find((each) => each.id === id);
      return offer ? [{ set, offer }] : [];
    });
    if (listed.length === 0) {
      throw new TacetError(
        'TOKEN_KEY_UNLISTED',
        "The issuer offers no key that the gateway's signed directory lists for now, and any other could mark this account. " +
          "Check this machine's clock, then tell the operator.",
      );
    }
    const stocked = listed
      .sort((a, b) => a.set.start - b.set.start || widestFirst(a.offer, b.offer))
      .map(async ({ set, offer }) => {
        const { scope, agents, operations } = offer;
        return { offer, stock: await this.#options.store.labelled({ ...set, scope, agents, operations }) };
      });
    return Promise.all(stocked);
  }

  async #draw(stock: Stock, { remaining }: VoucherOffer, share: number, least: number, urgent: boolean): Promise<void> {
    const most = Math.min(remaining, Math.max(share, least));
    const values = vouchersFor(most, most === remaining ? most : least);
    for (let at = 0; at < values.length; at += MAX_DRAW) await stock.orderDraw(values.slice(at, at + MAX_DRAW));
    if (values.length > 0 && !(await this.#finishDraws(stock, urgent)) && stock.worth === 0) {
      throw new TacetError('TOKEN_ISSUER_BUSY', "The account's other wallets keep drawing first. Try again.");
    }
  }

  /** Sends the stock's open draws, which may be those that a crash cut short. True if any was granted. */
  async #finishDraws(stock: Stock, urgent: boolean): Promise<boolean> {
    let granted = false;
    for (const order of await stock.orders(0)) {
      try {
        await stock.complete(order, await this.#options.issuer.fill(stock.label, order, urgent));
        granted = true;
      } catch (error) {
        // A draw that was ever charged is answered again, so one that is over the quota has cost nothing.
        if (hasCode(error, 'QUOTA_EXCEEDED')) await stock.complete(order, []);
        // The account has lost this scope. The order is kept, in case it was charged and the scope comes back.
        else if (!hasCode(error, 'TOKEN_KEY_UNKNOWN')) throw error;
      }
    }
    return granted;
  }
}
