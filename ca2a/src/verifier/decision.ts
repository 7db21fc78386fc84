import { randomUUID } from 'node:crypto';
import { type ErrorCode, TacetError } from '@tacet/shared/errors';
import { chainHash, type SigningKey } from '../credentials/index.ts';
import { type ProvenanceRecord, type Receipt, type SignedRecord, signRecord } from '../records/index.ts';
import type { CallerStanding } from './caller-attestation.ts';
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
