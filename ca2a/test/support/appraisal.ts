import { expect } from 'vitest';
import {
  type AttestationPolicyOptions,
  appraiseOffer,
  loadAttestationPolicy,
  type Offer,
  parseOffer,
} from '../../src/attestation/index.ts';
import { NOW } from './pki.ts';

export const KEY = '03'.repeat(32);
export const NONCE = '9f08e66abeea1dcc';

export const base64url = (bytes: Uint8Array) => Buffer.from(bytes).toString('base64url');

export const offerOf = (platform: string, measurement: string, evidence: unknown): Offer => ({
  channel_public_key: KEY,
  attestation: { platform, measurement, public_key: KEY, nonce: NONCE, evidence },
});

/** Appraises an offer as it would come off the wire. */
export const appraise = (offer: Offer, policy: AttestationPolicyOptions, now = NOW) =>
  appraiseOffer(parseOffer(JSON.parse(JSON.stringify(offer))), {
    nonce: NONCE,
    policy: loadAttestationPolicy(policy),
    now,
  });

export async function expectRefusal(appraisal: Promise<unknown>, reason = '') {
  await expect(appraisal).rejects.toMatchObject({
    code: 'ATTESTATION_FAILED',
    message: expect.stringContaining(reason),
  });
}

export function withBitFlipped(bytes: Uint8Array, bit: number) {
  const changed = Buffer.from(bytes);
  changed[bit >> 3]! ^= 1 << (bit & 7);
  return changed;
}
