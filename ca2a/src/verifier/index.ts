export type { Allowed, KeptRecord, VerifierHost } from './contract.ts';
export { Refusal } from './decision.ts';
export { limitOffers, nonceOf } from './offers.ts';
export { checkVerifierSettings, type VerifierOptions, verifierShape } from './settings.ts';
export { createVerifier, type Verifier } from './verifier.ts';
