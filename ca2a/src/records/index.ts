export { grantId, restsOnGrant, signerNamedBy, speaksFor } from './grant.ts';
export * from './provenance.ts';
export * from './signed.ts';
export * from './trace.ts';
