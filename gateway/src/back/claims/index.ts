/** To an agent all anonymous callers are one user, so the gateway keeps them apart: each id belongs to one secret. */
export { bindIds, type Claimant, ClaimedCall } from './claimed-call.ts';
export { Ledger } from './ledger.ts';
