import type { Operation } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { CHANGE_COUNT, covers, MAX_DRAW, VOUCHER_VALUES, type VoucherOffer, widestFirst } from '@tacet/shared/tokens';
import { type Issuer, idOf } from './issuer.ts';
import { FIRST_DRAW, shareOf, vouchersFor } from './plan.ts';
import type { Shelf } from './shelf.ts';
import type { KeySet, Shelves } from './shelves.ts';

export const hasCode = (error: unknown, ...codes: string[]): boolean =>
  error instanceof TacetError && codes.includes(error.code);

export interface TellerOptions {
  readonly issuer: Issuer;
  readonly shelves: Shelves;
  readonly quotaShare: number | undefined;
  /** How many vouchers may be changed at once. */
  readonly parallel: number;
  /** Called when the gateway says that a voucher has been changed before. What it throws takes the refusal's place. */
  onSpent(shelf: Shelf): Promise<never>;
}

/** Carries out draws and changes between the issuer and the shelves. When to do so is not its concern. */
export class Teller {
  readonly #options: TellerOptions;
  readonly #changing = new Map<Shelf, Promise<void>>();

  constructor(options: TellerOptions) {
    this.#options = options;
  }

  /** Draws the share of each of the account's scopes among these keys, unless that has been done, and up to `least` calls. */
  async drawShares(sets: readonly KeySet[], urgent: boolean, least?: number): Promise<void> {
    const held = await this.#options.shelves.of(sets);
    await Promise.all(held.map((shelf) => shelf.scan()));
    // Even asking for the offers names the account.
    if (least === undefined && held.length > 0 && held.every(({ drawn }) => drawn)) return;
    for (const shelf of held) if (await this.#finishDraws(shelf, urgent)) await shelf.markDrawn();
    for (const { shelf, offer } of await this.#offers(sets, urgent)) {
      const missing = Math.max(0, (least ?? 0) - shelf.worth);
      if (!shelf.drawn || missing > 0)
        await this.#draw(shelf, offer, shareOf(offer, this.#options.quotaShare), missing, urgent);
      await shelf.markDrawn();
    }
    // What is no longer offered need not be asked for again.
    for (const shelf of held) await shelf.markDrawn();
  }

  /** Draws for a call that found nothing to pay with. `sparing` takes little for a wallet's first draw in a period. */
  async drawFor(sets: readonly KeySet[], agent: string, operation: Operation, sparing: boolean): Promise<void> {
    const held = await this.#options.shelves.of(sets);
    for (const shelf of held) if (await this.#finishDraws(shelf, true)) return;
    const fitting = (await this.#offers(sets, true)).filter(({ offer }) => covers(offer, agent, operation));
    // The operator may have widened a scope, or another process may have drawn meanwhile.
    if (fitting.some(({ shelf }) => shelf.worth > 0)) return;
    const chosen = fitting.find(({ offer }) => offer.remaining > 0);
    if (chosen) {
      const { shelf, offer } = chosen;
      const share = shareOf(offer, this.#options.quotaShare);
      const calls = sparing && !held.includes(shelf) ? Math.min(share, FIRST_DRAW) : share;
      await this.#draw(shelf, offer, calls, 0, true);
      if (calls === share) await shelf.markDrawn();
    } else if (fitting[0]) {
      // The last of the quota may be in another process's open draw.
      for (const { shelf } of fitting) if ((await this.#finishDraws(shelf, true)) || shelf.worth > 0) return;
      const { scope, end } = fitting[0].shelf.label;
      const until = `${new Date(end).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
      const message = `No tokens left for scope ${scope} until ${until}. Ask the operator to raise the quota.`;
      throw new TacetError('QUOTA_EXCEEDED', message);
    } else {
      const call = agent ? `${operation} on ${agent}` : operation;
      const message = `No scope of this account allows ${call} in this period. Ask the operator for one that does.`;
      throw new TacetError('TOKEN_SCOPE', message);
    }
  }

  /** Makes change until the shelf has this many tokens, or no vouchers. */
  async haveTokens(shelf: Shelf, count: number): Promise<void> {
    const missing = (): number => count - (shelf.counts[0] ?? 0);
    while (missing() > 0 && (await this.changeDown(shelf, missing())));
  }

  /** One step towards this many more tokens: changes the smallest vouchers that the shelf has. False if it has none. */
  async changeDown(shelf: Shelf, tokens: number): Promise<boolean> {
    const value = VOUCHER_VALUES.find((each, index) => each > 1 && shelf.counts[index]);
    // A change that is moving the last voucher into its order hides it for a moment.
    if (value === undefined) return (await this.#changing.get(shelf)?.then(() => true)) ?? false;
    const count = value === CHANGE_COUNT ? Math.min(this.#options.parallel, Math.ceil(tokens / CHANGE_COUNT)) : 1;
    await this.change(shelf, value, Math.max(1, count));
    return true;
  }

  /** If a change is under way on this shelf, it waits for that one instead. */
  change(shelf: Shelf, value: number, count = 1): Promise<void> {
    const work =
      this.#changing.get(shelf) ?? this.#change(shelf, value, count).finally(() => this.#changing.delete(shelf));
    this.#changing.set(shelf, work);
    return work;
  }

  async #change(shelf: Shelf, value: number, count: number): Promise<void> {
    const changes = (await shelf.orders(value, count)).map(async (order) =>
      shelf.complete(order, await this.#options.issuer.fill(shelf.label, order)),
    );
    await Promise.allSettled(changes);
    await Promise.all(changes).catch((error) =>
      hasCode(error, 'TOKEN_SPENT') ? this.#options.onSpent(shelf) : Promise.reject(error),
    );
  }

  /** Widest scope first. Keys that are not in the signed directory could be this account's alone, and are left out. */
  async #offers(sets: readonly KeySet[], urgent: boolean): Promise<{ shelf: Shelf; offer: VoucherOffer }[]> {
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
        return { offer, shelf: await this.#options.shelves.stock({ ...set, scope, agents, operations }) };
      });
    return Promise.all(stocked);
  }

  async #draw(shelf: Shelf, { remaining }: VoucherOffer, share: number, least: number, urgent: boolean): Promise<void> {
    const most = Math.min(remaining, Math.max(share, least));
    const values = vouchersFor(most, most === remaining ? most : least);
    for (let at = 0; at < values.length; at += MAX_DRAW) await shelf.orderDraw(values.slice(at, at + MAX_DRAW));
    if (values.length > 0 && !(await this.#finishDraws(shelf, urgent)) && shelf.worth === 0) {
      throw new TacetError('TOKEN_ISSUER_BUSY', "The account's other wallets keep drawing first. Try again.");
    }
  }

  /** Sends the shelf's open draws, which may be those that a crash cut short. True if any was granted. */
  async #finishDraws(shelf: Shelf, urgent: boolean): Promise<boolean> {
    let granted = false;
    for (const order of await shelf.orders(0)) {
      try {
        await shelf.complete(order, await this.#options.issuer.fill(shelf.label, order, urgent));
        granted = true;
      } catch (error) {
        // A draw that was ever charged is answered again, so one that is over the quota has cost nothing.
        if (hasCode(error, 'QUOTA_EXCEEDED')) await shelf.cancel(order);
        // The account has lost this scope. The order is kept, in case it was charged and the scope comes back.
        else if (!hasCode(error, 'TOKEN_KEY_UNKNOWN')) throw error;
      }
    }
    return granted;
  }
}
