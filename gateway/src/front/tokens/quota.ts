import { createHash } from 'node:crypto';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { TokenKey } from '@tacet/shared/tokens';
import { parseStored, type Store } from '../../store/store.ts';
import type { HeldVoucherPeriod } from '../keys/schedule.ts';
import type { AccountRecord } from './accounts.ts';
import type { LiveKey, VoucherSet } from './keys.ts';
import { LINGER_MS } from './spend.ts';

/** What an account has drawn in one scope and voucher period. It is one entry, so that a charge is one write. */
interface Tally {
  /** In calls, vouchers and plain tokens together. */
  readonly total: number;
  /** The plain tokens under each key that still signs. */
  readonly plain: readonly { readonly key: string; readonly count: number; readonly end: number }[];
  /** The latest charge. The next one first copies it to an entry of its own. */
  readonly last?: { readonly request: string; readonly amount: number };
}

/** Vouchers, or plain tokens with the vouchers whose allowance they share. */
export type Drawn =
  | { readonly vouchers: VoucherSet; readonly plain?: undefined }
  | { readonly vouchers: VoucherSet | undefined; readonly plain: LiveKey };

/** What an account has drawn for one scope and voucher period, in calls. Times are Unix milliseconds. */
export interface DrawnInPeriod {
  readonly scope: string;
  readonly start: number;
  readonly end: number;
  readonly calls: number;
  /** The most that it may draw. */
  readonly allowance: number;
}

const shortId = ({ key }: Pick<LiveKey, 'key'>): string => Buffer.from(key.id.subarray(0, 12)).toString('base64url');
const tallyName = ({ id }: AccountRecord, counted: Pick<LiveKey, 'key'>): string => `2/${id}/${shortId(counted)}`;
const allowanceOf = ({ quota }: AccountRecord, keyPeriods: number): number =>
  Math.min(Number.MAX_SAFE_INTEGER, quota * keyPeriods);

/** Gives the function that reads an account's tallies in those of the periods that have not ended. It needs no private key. */
export function drawCounter(
  store: Store,
  periods: readonly HeldVoucherPeriod[],
): (account: AccountRecord) => Promise<DrawnInPeriod[]> {
  const sets = periods
    .filter(({ end }) => Date.now() < end)
    .flatMap(({ tokenKeys, ...period }) =>
      tokenKeys
        .filter(({ scope }, index) => scope !== tokenKeys[index - 1]?.scope)
        .map(({ scope, publicKey }) => ({ ...period, scope, key: new TokenKey(publicKey) })),
    );
  return async (account) => {
    const counts = sets.map(async ({ scope, start, end, keyPeriods, key }) => {
      const bytes = await store.get('quotas', tallyName(account, { key }));
      const calls = bytes ? parseStored<Tally>(bytes, 'The quotas').total : 0;
      const allowance = account.scopes.includes(scope) ? allowanceOf(account, keyPeriods) : 0;
      return { scope, start, end, calls, allowance };
    });
    return (await Promise.all(counts)).filter(({ scope, calls }) => calls > 0 || account.scopes.includes(scope));
  };
}

/** What one account may draw. Retiring the keys kills what it drew, and so starts the count afresh. */
export class Quota {
  /** The account's quota for each key period, summed over the voucher period. */
  readonly allowance: number;
  readonly #store: Store;
  readonly #account: AccountRecord;
  readonly #plain: LiveKey | undefined;
  readonly #name: string;
  readonly #expiry: number;

  constructor(store: Store, account: AccountRecord, { vouchers, plain }: Drawn) {
    const counted = (vouchers?.keys[0] ?? plain) as LiveKey;
    this.allowance = allowanceOf(account, vouchers?.keyPeriods ?? 1);
    this.#store = store;
    this.#account = account;
    this.#plain = plain;
    this.#name = tallyName(account, counted);
    this.#expiry = counted.period.end + LINGER_MS;
  }

  async remaining(): Promise<number> {
    return (await this.#read()).remaining;
  }

  /**
   * Signs for `wanted` calls and charges them; plain tokens may be granted in part. The charge follows the signing, so
   * a fault costs nothing. It records the request, which is then answered again for free, since it yields the same
   * signatures. Resolves to the calls granted and the signatures, of which only the granted ones may leave.
   */
  async draw<T>(
    request: Uint8Array,
    wanted: number,
    sign: (calls: number) => Promise<T[]>,
  ): Promise<{ granted: number; signatures: T[] }> {
    const hash = createHash('sha256').update(request).digest('base64url');
    let signatures: T[] | undefined;
    for (let granted = wanted; ; ) {
      const { bytes, tally, count, remaining } = await this.#read();
      // Read after the tally: a charge is either its last one, or was copied out before the tally moved on.
      const paid = tally.last?.request === hash ? tally.last.amount : await this.#number(`${this.#name}/${hash}`);
      if (paid > 0) return { granted: paid, signatures: await sign(paid) };
      granted = Math.min(granted, remaining);
      if (granted === 0 || (granted < wanted && !this.#plain)) return { granted: 0, signatures: [] };
      signatures ??= await sign(granted);

      if (tally.last) {
        await this.#store.put(
          'quotas',
          `${this.#name}/${tally.last.request}`,
          utf8(`${tally.last.amount}`),
          this.#expiry,
        );
      }
      const own = this.#plain && { key: shortId(this.#plain), count: count + granted, end: this.#plain.period.end };
      const others = tally.plain.filter(({ key, end }) => key !== own?.key && Date.now() < end + LINGER_MS);
      const last = { request: hash, amount: granted };
      const next: Tally = { total: tally.total + granted, plain: own ? [...others, own] : others, last };
      if (await this.#write(bytes, next)) return { granted, signatures };
    }
  }

  async #read(): Promise<{ bytes: Uint8Array | undefined; tally: Tally; count: number; remaining: number }> {
    const bytes = await this.#store.get('quotas', this.#name);
    const tally = bytes ? parseStored<Tally>(bytes, 'The quotas') : { total: 0, plain: [] };
    const left = Math.max(0, this.allowance - tally.total);
    if (!this.#plain) return { bytes, tally, count: 0, remaining: left };
    const key = shortId(this.#plain);
    // Version 1 of the format kept a counter for each key.
    const count =
      tally.plain.find((each) => each.key === key)?.count ?? (await this.#number(`1/${this.#account.id}/${key}`));
    return { bytes, tally, count, remaining: Math.min(left, Math.max(0, this.#account.quota - count)) };
  }

  /** False if another request was charged meanwhile. */
  async #write(expected: Uint8Array | undefined, tally: Tally): Promise<boolean> {
    const bytes = utf8(JSON.stringify({ version: 1, ...tally }));
    if (expected) return this.#store.replace('quotas', this.#name, expected, bytes, this.#expiry);
    return (await this.#store.putIfAbsent('quotas', this.#name, bytes, this.#expiry)) === undefined;
  }

  async #number(key: string): Promise<number> {
    const value = await this.#store.get('quotas', key);
    return value ? Number(decodeUtf8(value)) : 0;
  }
}
