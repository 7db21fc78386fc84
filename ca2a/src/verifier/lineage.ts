import { TacetError } from '@tacet/shared/errors';
import type { Credential } from '../credentials/index.ts';
import {
  checkSignedAuthority,
  isDenial,
  linkBroken,
  recordHash,
  restsOnGrant,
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
    checkSigner(signer, chain[depth] as Credential, trustedSigners);
    link = parent.parent_record_hash;
    childTime = iat;
    depth -= 1;
  }
  return link === null && !restsOnGrant(chain.slice(0, depth + 1));
}

/** `next` is the credential of the parent call's callee. Where it names a signer, no trusted one may stand in. */
function checkSigner(signer: string, next: Credential, trustedSigners: readonly string[]): void {
  if (speaksFor(signer, next)) return;
  const named = signerNamedBy(next) !== undefined;
  if (!named && trustedSigners.includes(signer)) return;
  const fault = named ? 'its grant does not name' : 'neither the chain nor "trustedSigners" names';
  throw new TacetError('TRACE_RECORD_INVALID', `A parent record is signed by ${signer}, which ${fault}.`);
}
