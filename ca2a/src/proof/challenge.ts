import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { TacetError } from '@tacet/shared/errors';

export const CHALLENGE_SECONDS = 60;

/** Only the form that we issue, so that one challenge has one spelling. */
const CHALLENGE = /^(v1\.([1-9][0-9]{0,14})\.([0-9a-f]{32}))\.([0-9a-f]{64})$/;

export interface Challenge {
  /** Unix seconds, exclusive. */
  readonly expiry: number;
  readonly random: string;
}

function mac(secret: Uint8Array, body: string): Buffer {
  return createHmac('sha256', secret).update(body).digest();
}

/** Issuing stores nothing, so anyone may ask for a challenge. */
export function issueChallenge(secret: Uint8Array, now: number): string {
  const body = `v1.${now + CHALLENGE_SECONDS}.${randomBytes(16).toString('hex')}`;
  return `${body}.${mac(secret, body).toString('hex')}`;
}

/** The messages are the reference's, because they end up in the hashed reason of a denial. */
export function checkChallenge(secret: Uint8Array, challenge: string, now: number): Challenge {
  const [, body, expiry, random, tag] = CHALLENGE.exec(challenge) ?? [];
  if (!body || !random || !tag) throw new TacetError('ATTESTATION_FAILED', 'challenge is malformed');
  if (!timingSafeEqual(mac(secret, body), Buffer.from(tag, 'hex'))) {
    throw new TacetError('ATTESTATION_FAILED', 'challenge was not issued by this peer');
  }
  if (now >= Number(expiry)) throw new TacetError('ATTESTATION_FAILED', 'challenge has expired');
  return { expiry: Number(expiry), random };
}

/**
 * A caller attests over a challenge and a callee over anything else. Evidence does not say in which role it was made,
 * so this is what keeps one from being passed off as the other.
 */
export function looksLikeChallenge(nonce: string): boolean {
  return nonce.startsWith('v1.');
}
