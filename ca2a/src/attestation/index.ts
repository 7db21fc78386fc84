/**
 * Offers of a channel key, with evidence of the code that holds it: AMD SEV-SNP, Intel TDX or TPM 2.0.
 * Evidence is judged against pinned roots and local files only. Nothing here uses the network.
 */
export { appraiseOffer } from './appraise/index.ts';
export { type Offer, type Platform, parseOffer, SOFTWARE_MEASUREMENT } from './offer.ts';
export * from './policy.ts';
export * from './produce/index.ts';
