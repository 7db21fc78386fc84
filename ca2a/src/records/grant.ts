import { randomBytes } from 'node:crypto';
import type { Credential } from '../credentials/index.ts';

const GRANT_ID = /^tacet1\.([0-9a-f]{64})\.[0-9a-f]{32}$/;

/**
 * The id of a credential that a caller issues to its callee during a call. It names the key that signs the callee's
 * records, so the delegator's own signature says who may record this hop.
 */
export function grantId(signer: string): string {
  return `tacet1.${signer}.${randomBytes(16).toString('hex')}`;
}

export function signerNamedBy(credential: Credential): string | undefined {
  return GRANT_ID.exec(credential.credential_id)?.[1];
}

/**
 * A grant is issued only in a call, so a call that rests on one has a parent. That holds for the whole chain: a holder
 * could otherwise issue itself one more credential and pose as the first hop.
 */
export function restsOnGrant(chain: readonly Credential[]): boolean {
  return chain.some((credential) => signerNamedBy(credential) !== undefined);
}

/** Whether the chain itself lets `signer` record the call in which `credential`'s subject was the callee. */
export function speaksFor(signer: string, credential: Credential): boolean {
  return signer === credential.subject || signer === signerNamedBy(credential);
}
