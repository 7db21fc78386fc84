import { equalBytes } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { bindingOf, type HardwarePlatform, type Offer, type Platform, SOFTWARE_MEASUREMENT } from '../offer.ts';
import type { AttestationPolicy } from '../policy.ts';
import { type Attested, demand, refusal } from '../refusal.ts';

export interface Appraisal {
  readonly assurance: 'none' | 'hardware';
  readonly platform: Platform;
  readonly measurement: string;
  /** The X25519 channel key, in hex. */
  readonly publicKey: string;
}

interface Expectations {
  readonly nonce: string;
  readonly policy: AttestationPolicy;
  /** Unix seconds. */
  readonly now: number;
}

/**
 * Judges an offer's evidence, and throws `ATTESTATION_FAILED` if it is unsound.
 * A `software-only` offer passes with assurance `none`: the caller holds that against `policy.require`.
 */
export async function appraiseOffer(offer: Offer, { nonce, policy, now }: Expectations): Promise<Appraisal> {
  const { platform, measurement, public_key: publicKey, evidence } = offer.attestation;
  // These two messages are the reference's, because a denial's hash covers them.
  demand(publicKey === offer.channel_public_key, 'attestation report does not bind the offered channel key');
  demand(offer.attestation.nonce === nonce, 'attestation report nonce does not match the expected nonce');
  demand(/^[0-9a-f]{64}$/.test(publicKey), 'The channel key is not 64 lowercase hex digits.');
  // Whatever measurement it claims, nothing stands behind the claim.
  if (platform === 'software-only')
    return { assurance: 'none', platform, measurement: SOFTWARE_MEASUREMENT, publicKey };

  demand(platform === 'sev-snp' || platform === 'tdx' || platform === 'tpm', 'The offer names an unknown platform.');
  demand(evidence !== undefined && evidence !== null, `The offer claims ${platform} but carries no evidence.`);
  const attested = await appraiseEvidence(platform, evidence, policy, now).catch((cause: unknown) => {
    throw cause instanceof TacetError ? cause : refusal(`The ${platform} evidence could not be appraised.`, cause);
  });
  demand(
    equalBytes(attested.binding, bindingOf(platform, publicKey, nonce)),
    'The evidence was made for another channel key or nonce.',
  );
  demand(attested.measurement === measurement, 'The offer states a measurement that its evidence does not show.');
  return { assurance: 'hardware', platform, measurement, publicKey };
}

/** The appraisers bring in ASN.1 libraries, which most processes never need. */
async function appraiseEvidence(
  platform: HardwarePlatform,
  evidence: unknown,
  { sevSnp, tdx, tpm }: AttestationPolicy,
  now: number,
): Promise<Attested> {
  if (platform === 'sev-snp' && sevSnp) return (await import('./snp.ts')).appraiseSnp(evidence, sevSnp, now);
  if (platform === 'tdx' && tdx) return (await import('./tdx.ts')).appraiseTdx(evidence, tdx, now);
  if (platform === 'tpm' && tpm) return (await import('./tpm.ts')).appraiseTpm(evidence, tpm, now);
  throw refusal(`The attestation policy does not accept ${platform} evidence.`);
}
