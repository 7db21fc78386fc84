/**
 * The wallet: vouchers on disk, drawn by the clock and changed anonymously into tokens. It uses only keys that the
 * gateway has signed for everyone, hands each token out once even across processes and crashes, and warns when the
 * time of a draw could tie a call to the account.
 */
export type { AccountSource } from './account.ts';
export { fetchFromIssuer } from './outside-issuer.ts';
export { type Balance, listWallets, readBalance } from './store.ts';
export { openWallet, type Wallet } from './wallet.ts';
