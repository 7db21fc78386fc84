/** What ties a send to its sender: the callee's challenge, the holder's proof, and a record id bound to the request. */
import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { type JsonObject, MAILBOX_SCHEME, normaliseParams, pushConfigInParams, rawBytesIn } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { type Credential, type SigningKey, verifySignature } from './credentials/index.ts';
import { digestOf, jcs, sha256Hex } from './encoding.ts';
import { CA2A_KEYS, withoutKeys } from './extension.ts';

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

const PREFIX = 'tacet1.';
/** The canonical form of data can be had only by building it, at many times its size and with no other call served. */
const MAX_DATA_BYTES = 2 * 1024 * 1024;

export type SendMethod = 'SendMessage' | 'SendStreamingMessage';

/** What a bound record id commits to. The holder proof signs the id, and through it all of this. */
export interface BoundInstruction {
  readonly method: SendMethod;
  readonly chain: readonly Credential[];
  readonly params: JsonObject;
}

/** The salt makes each id distinct, however often one instruction is sent. */
export function bindRecordId(instruction: BoundInstruction): string {
  checkSize(instruction);
  return idOf({ ...instruction, params: canonicalParams(instruction) }, randomBytes(16).toString('hex'));
}

function checkSize({ params }: BoundInstruction): void {
  if (rawBytesIn(params) <= MAX_DATA_BYTES) return;
  throw new TacetError(
    'TOO_LARGE',
    'A delegated send may hold 2 MiB of JSON in its data parts and metadata. Send more as a file or text part, or with --seal.',
  );
}

function idOf({ method, chain, params }: BoundInstruction, salt: string): string {
  return `${PREFIX}${salt}.${digestOf({ domain: 'tacet-record-id-v1', salt, method, chain, params })}`;
}

/** Whether an id says that it is bound. One that does is never treated as opaque. */
export function claimsBinding(recordId: string): boolean {
  return recordId.startsWith(PREFIX);
}

export function binds(recordId: string, instruction: BoundInstruction): boolean {
  checkSize(instruction);
  const salt = recordId.slice(PREFIX.length, PREFIX.length + 32);
  try {
    const canonical = { ...instruction, params: canonicalParams(instruction) };
    if (recordId === idOf(canonical, salt)) return true;
    // A verifier behind a gateway sees the webhook `<mailbox URL>/<secret>` where the caller signed the mailbox's name.
    const webhook = pushConfigInParams(canonical.method, canonical.params);
    const secret = typeof webhook?.url === 'string' && /\/([\w-]{43})$/.exec(webhook.url)?.[1];
    if (!webhook || !secret) return false;
    webhook.url = MAILBOX_SCHEME + secret;
    return recordId === idOf(canonical, salt);
  } catch {
    // Params that are not valid A2A have no canonical form, so nobody can have signed them.
    return false;
  }
}

/** The one spelling of a send, so that the digest survives any ProtoJSON parser between caller and verifier. */
function canonicalParams({ method, params }: BoundInstruction): JsonObject {
  const canonical = withoutKeys(normaliseParams(method, params), CA2A_KEYS);
  for (const part of ((canonical.message as JsonObject).parts ?? []) as JsonObject[]) {
    if (part.data === null) part.data = undefined;
    if (typeof part.raw === 'string') part.raw = part.raw.replace(/==?$/, '').replaceAll('+', '-').replaceAll('/', '_');
  }
  // The SDK's client adds an empty configuration to a send that has none.
  if (Object.keys(canonical.configuration ?? {}).length === 0) canonical.configuration = undefined;
  return canonical;
}
