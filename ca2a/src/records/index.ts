export * from './provenance.ts';
export * from './signed.ts';
export { grantId, restsOnGrant, signerNamedBy, speaksFor } from './signed.ts';
export * from './trace.ts';
