import { randomUUID } from 'node:crypto';
import { type ErrorCode, TacetError } from '@tacet/shared/errors';
import { type AttestationPolicy, appraiseOffer, type Offer } from '../attestation/index.ts';
import { chainHash, type SigningKey } from '../credentials/index.ts';
import { quote } from '../encoding.ts';
import type { PolicyContext } from '../policy.ts';
import { checkChallenge } from '../proof.ts';
import { type ProvenanceRecord, type Receipt, type SignedRecord, signRecord } from '../records/index.ts';
import type { PeerRequest } from './request.ts';

/** A well-formed request that was refused, with the signed record of that. */
export class Refusal extends TacetError {
  readonly record: SignedRecord;

  constructor(fault: TacetError, record: SignedRecord) {
    super(fault.code as ErrorCode, fault.message, { cause: fault.cause });
    this.record = record;
  }
}

/** What has been established about a request so far. A record states exactly this, wherever the checks stopped. */
export class Findings {
  readonly checked: Receipt['checked'] = [];
  effectiveScope: string[] = [];
  caller: CallerStanding;
  readonly #request: PeerRequest;

  constructor(request: PeerRequest) {
    this.#request = request;
    this.caller = { attestation: request.callerOffer ? 'failed' : 'not_offered', platform: '', measurement: '' };
  }

  get holderProven(): boolean {
    return this.checked.includes('holder');
  }

  /** Signs an allow, or with `fault` a denial. */
  sign(key: SigningKey, policyHash: string, now: number, fault?: TacetError): SignedRecord {
    const { leaf, chain, capability, recordId, parentRecordHash } = this.#request;
    const record: ProvenanceRecord = {
      // Anyone can send someone else's chain and id, so such a refusal must not take the place of the holder's record.
      record_id: this.holderProven ? recordId : `unproven.${randomUUID()}`,
      credential_id: leaf.credential_id,
      subject: leaf.subject,
      scope: leaf.scope,
      parent_record_hash: parentRecordHash,
      caller_attestation: this.caller.attestation,
      ...(fault && {
        decision: 'deny',
        requested_capability: capability,
        effective_scope: this.effectiveScope,
        denial_reason: fault.message,
      }),
    };
    return signRecord(key, record, {
      iat: now,
      capability,
      chain_hash: chainHash(chain),
      policy_hash: policyHash,
      checked: this.checked,
      ...(this.caller.measurement && { measurement: this.caller.measurement }),
      ...(fault && { code: fault.code }),
    });
  }
}

export interface CallerStanding extends Pick<PolicyContext, 'attestation' | 'platform' | 'measurement'> {
  /** Why the caller is refused. The wording is the reference's, since a denial's hash covers it. */
  readonly fault?: string;
}

interface AttestationTerms {
  readonly policy: AttestationPolicy;
  readonly challengeSecret: Uint8Array;
  /** What the offer must be made over. Without this, any key and any live challenge will do, as in the reference. */
  readonly expected?: { readonly challenge?: string; readonly key: string };
  readonly openedAt: number;
  readonly now: number;
}

/** An offer that fails is refused even where none is required. */
export async function appraiseCaller(offer: Offer | undefined, terms: AttestationTerms): Promise<CallerStanding> {
  const { policy, now } = terms;
  const unmeasured = { platform: '', measurement: '' };
  if (!offer) {
    const fault = 'the callee requires caller attestation and the caller offered none';
    return { ...unmeasured, attestation: 'not_offered', fault: policy.require === 'none' ? undefined : fault };
  }
  try {
    const { nonce, platform: claimed, public_key: attested, evidence } = offer.attestation;
    checkChallenge(terms.challengeSecret, nonce, terms.openedAt);
    // In the reference's order, a key that does not match comes before missing evidence.
    if (claimed !== 'software-only' && evidence === undefined && attested === offer.channel_public_key) {
      const message = `a ${quote(claimed.slice(0, 64))} report requires a hardware verifier`;
      throw new TacetError('ATTESTATION_FAILED', message);
    }
    if (terms.expected && offer.channel_public_key !== terms.expected.key) {
      throw new TacetError('ATTESTATION_FAILED', 'the offer was not made for the holder of this chain');
    }
    const appraisal = await appraiseOffer(offer, { nonce: terms.expected?.challenge ?? nonce, policy, now });
    if (appraisal.assurance === 'hardware') {
      return { attestation: 'hardware', platform: appraisal.platform, measurement: appraisal.measurement };
    }
    const fault = policy.require === 'hardware' ? 'the callee requires a hardware-attested caller' : undefined;
    return { ...unmeasured, attestation: 'software-only', fault };
  } catch (error) {
    if (!(error instanceof TacetError)) throw error;
    // The message may repeat the caller's text, which has to fit in a record and be valid Unicode.
    const reason = Buffer.from(error.message.slice(0, 512)).toString();
    return { ...unmeasured, attestation: 'failed', fault: `the caller's attestation did not appraise: ${reason}` };
  }
}
