/** What a voucher is worth, in calls. A scope has one key for each value in each voucher period, in this order. */
export const VOUCHER_VALUES = [1, 16, 256, 4096, 65_536] as const;
