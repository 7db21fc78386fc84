/** `delegation-chain-ref-v1`: a chain of named parties, with hashes in place of credentials. Verified offline. */
export { type ChainRefFailure, type ChainRefResult, type ChainRefRules, ChainRefVerifier } from './verifier.ts';
