import { messageOf, TacetError } from '@tacet/shared/errors';
import { type Credential, type SigningKey, verifySignature } from '../credentials/index.ts';
import { digestOf, jcs, sha256Hex } from '../encoding/index.ts';
import { type Challenge, checkChallenge } from './challenge.ts';

export interface HolderProof {
  readonly challenge: string;
  readonly signature: string;
}

/** What the holder of a chain's last credential signs, besides the challenge and the callee's channel key. */
export interface Statement {
  readonly leaf: Credential;
  readonly capability: string;
  readonly recordId: string;
  readonly parentRecordHash: string | null;
  readonly sealedPayload?: Uint8Array;
  readonly callerChannelKey?: string;
}

export function proofBytes(statement: Statement, audience: string, challenge: string): Uint8Array {
  return jcs({
    domain: 'ca2a-holder-proof-v1',
    audience,
    challenge,
    credential_id: statement.leaf.credential_id,
    subject: statement.leaf.subject,
    requested_capability: statement.capability,
    record_id: statement.recordId,
    parent_record_hash: statement.parentRecordHash,
    payload_sha256: statement.sealedPayload ? sha256Hex(statement.sealedPayload) : null,
    caller_channel_key: statement.callerChannelKey ?? null,
  });
}

export function proveHolder(key: SigningKey, statement: Statement, audience: string, challenge: string): HolderProof {
  return { challenge, signature: key.signHex(proofBytes(statement, audience, challenge)) };
}

/**
 * What a caller offers as its channel key. Nothing is ever sealed to a caller, so the place holds a digest of the
 * holder's key instead, and evidence that one holder obtained is of no use to another.
 */
export function holderChannelKey({ subject }: Credential): string {
  return digestOf({ domain: 'tacet-caller-offer-v1', subject });
}

export interface Audience {
  readonly challengeSecret: Uint8Array;
  /** The hex channel key that was offered with this challenge. */
  channelKeyFor(challenge: Challenge): string;
}

/** Returns the challenge that the proof answers, for the verifier to spend. */
export function verifyHolder(
  proof: HolderProof | undefined,
  statement: Statement,
  audience: Audience,
  now: number,
): Challenge {
  if (!proof) throw new TacetError('HOLDER_PROOF_INVALID', 'The request has a delegation chain but no holder proof.');
  let challenge: Challenge;
  try {
    challenge = checkChallenge(audience.challengeSecret, proof.challenge, now);
  } catch (cause) {
    throw new TacetError('HOLDER_PROOF_INVALID', `The proof's ${messageOf(cause)}. Ask for a new offer.`, { cause });
  }
  const signed = proofBytes(statement, audience.channelKeyFor(challenge), proof.challenge);
  const wellFormed = /^[0-9a-f]{128}$/.test(proof.signature);
  if (!wellFormed || !verifySignature(statement.leaf.subject, signed, Buffer.from(proof.signature, 'hex'))) {
    const fault = "The proof is not the chain's holder's signature over this request, or its offer's key is erased.";
    throw new TacetError('HOLDER_PROOF_INVALID', fault);
  }
  return challenge;
}
