/**
 * cA2A, delegated authority for A2A calls, with no need of a relay or gateway.
 *
 * A root issues a credential; each holder may issue a narrower one. A `Caller` proves that it holds the last of a
 * chain, over exactly the instruction it sends. A `Verifier` decides, and signs a record of each decision, from which
 * `auditRecords` rebuilds the workflow offline. The wire format is that of agentrust-io/ca2a 0.2, with the additions
 * in specs/ca2a.md. Every fault is a `TacetError` with a stable `code`.
 */
export { TacetError } from '@tacet/shared/errors';
export { type AuditReport, type AuditRules, auditRecords } from './audit/audit.ts';
export { Caller, type CallerOptions } from './caller.ts';
export { ChainRefVerifier } from './chain-ref.ts';
export { type Credential, issueCredential, parseChain, SigningKey, verifyChain } from './credentials/index.ts';
export { CHANNEL_PATH, EXTENSION_URI } from './extension.ts';
export { channelEndpoint, delegationOf, withDelegation } from './middleware.ts';
export { type SignedRecord, signTraceRecord, type TraceRecord, verifyTraceDag } from './records/index.ts';
export {
  createVerifier,
  Refusal,
  type Verifier,
  type VerifierHost,
  type VerifierOptions,
} from './verifier/verifier.ts';
