/** What a voucher is worth, in calls. A scope has one key for each value in each voucher period, in this order. */
export const VOUCHER_VALUES: readonly number[] = [1, 16, 256, 4096, 65_536];
/** Changing a voucher gives this many of the next value down. */
export const CHANGE_COUNT = 16;
/** The most vouchers in one draw. */
export const MAX_DRAW = 32;

/** A GET lists what an account may draw. A POST below it, to an offer's `id`, draws. */
export const VOUCHERS_PATH = '/vouchers';
export const CHANGE_PATH = '/change';

/** What an account may draw in one scope and voucher period. */
export interface VoucherOffer {
  /** The id of the key for the value 1, in base64url. */
  readonly id: string;
  readonly scope: string;
  readonly agents?: readonly string[] | undefined;
  readonly operations?: readonly string[] | undefined;
  /** The quota summed over the voucher period, and what is left of it. */
  readonly allowance: number;
  readonly remaining: number;
}
