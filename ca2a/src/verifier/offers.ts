/** Anyone may ask for an offer, with no credential. This is what stands between them and the attestation device. */
import { RateLimiter } from '@tacet/runtime/limits';
import { hasCode, TacetError } from '@tacet/shared/errors';
import type { Attester } from '../attestation/index.ts';
import { looksLikeChallenge } from '../proof.ts';

const HARDWARE_OFFERS_PER_SECOND = 20;

/** The nonce in a request for an offer, given its path and query. */
export function nonceOf(target: string): string {
  const query = new URLSearchParams(/\?(.*)/s.exec(target)?.[1]);
  const nonce = query.get('nonce') ?? '';
  if (query.size !== 1 || nonce.length < 1 || nonce.length > 256) {
    throw new TacetError('TRANSPORT_ERROR', 'Ask for an offer with one parameter, "nonce", of 1 to 256 characters.');
  }
  return nonce;
}

/** Rations the work behind offers. The function that it returns throws past the limit. */
export function limitOffers(perSecond: number): () => void {
  const limiter = new RateLimiter();
  return () => {
    if (!limiter.admit(perSecond))
      throw new TacetError('OVERLOADED', 'Too many offers are being asked for. Try again soon.');
  };
}

/** An attester's `offer`, made fit to answer strangers. */
export function publicOffers(attester: Attester): Attester['offer'] {
  const admit = limitOffers(HARDWARE_OFFERS_PER_SECOND);
  return async (channelKey, nonce) => {
    if (attester.platform !== 'software-only') {
      if (looksLikeChallenge(nonce)) throw new TacetError('TRANSPORT_ERROR', 'A nonce may not start with "v1.".');
      admit();
    }
    return attester.offer(channelKey, nonce).catch(withholdDetail);
  };
}

/** An attester's fault names devices and files, which are for the operator and not for whoever asked. */
function withholdDetail(cause: unknown): never {
  if (hasCode(cause, 'OVERLOADED')) throw cause;
  throw new TacetError('ATTESTATION_UNSUPPORTED', 'The callee cannot attest itself now. Tell its operator.', { cause });
}
