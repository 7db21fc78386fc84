/** `delegation-chain-ref-v1`: a chain of named parties, with hashes in place of credentials. Verified offline. */
export { ChainRefVerifier } from './verifier.ts';
