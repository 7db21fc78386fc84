/**
 * Admits callers without knowing them. An account shows its secret to draw blindly signed vouchers or tokens within
 * a quota. Anyone can change a voucher into smaller ones, down to tokens, and each call spends one token.
 * A token admits one call, even across nodes and restarts, and nothing that is kept or
 * logged at issuance recurs when it is spent.
 */
export { addAccount, listAccounts, revokeAccount, updateAccount } from './accounts.ts';
export { type LiveKey, liveKeys, makeTokenKeys, voucherKeys } from './keys.ts';
export { tokenErrorStatus } from './refusals.ts';
export { createTokenService, type TokenService, type TokenServiceOptions } from './service.ts';
export { type TokenSettings, tokenSettings } from './settings.ts';
export { spend } from './spend.ts';
