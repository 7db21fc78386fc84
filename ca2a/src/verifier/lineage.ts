import { TacetError } from '@tacet/shared/errors';
import type { Credential } from '../credentials/index.ts';
import {
  checkSignedAuthority,
  isDenial,
  linkBroken,
  recordHash,
  signerNamedBy,
  speaksFor,
  verifyReceipt,
} from '../records/index.ts';
import type { PeerRequest } from './request.ts';

/**
 * Checks the signed records that a request carries against its verified chain and its `parent_record_hash`.
 * Returns whether they reach back to the first call of the workflow.
 */
export function verifyLineage(request: PeerRequest, trustedSigners: readonly string[], now: number): boolean {
  const { chain, parents } = request;
  if (parents.length >= chain.length) throw linkBroken('There are more parent records than earlier credentials.');
  let link = request.parentRecordHash;
  let childTime = now;
  let depth = chain.length - 1;
  for (const parent of parents.toReversed()) {
    const hash = recordHash(parent);
    if (hash !== link) throw linkBroken('A parent record does not have the hash that its child names.');
    if (isDenial(parent)) throw linkBroken('A parent record is a denial, and nothing may follow one.');
    const { signer, iat } = parent.receipt;
    const parentChain = chain.slice(0, depth);
    checkSignedAuthority(parent, parentChain);
    verifyReceipt(parent, Math.min(childTime, now), hash);
    if (parentChain.some(({ not_before = 0, not_after = Infinity }) => iat < not_before || iat > not_after)) {
      throw linkBroken('A parent record is dated outside the time for which its chain is valid.');
    }
    if (!speaksFor(signer, chain[depth] as Credential) && !trustedSigners.includes(signer)) {
      const message = `A parent record is signed by ${signer}, which neither the chain nor "trustedSigners" names.`;
      throw new TacetError('TRACE_RECORD_INVALID', message);
    }
    link = parent.parent_record_hash;
    childTime = iat;
    depth -= 1;
  }
  // A grant is issued only in a call, so its holder cannot pose as the first hop.
  return link === null && signerNamedBy(chain[depth] as Credential) === undefined;
}
