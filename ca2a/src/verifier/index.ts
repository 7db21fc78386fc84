export { nonceOf, RateLimit } from './channel.ts';
export { Refusal } from './decision.ts';
export { checkVerifierSettings, type VerifierOptions, verifierShape } from './settings.ts';
export { type Allowed, createVerifier, type KeptRecord, type Verifier, type VerifierHost } from './verifier.ts';
