import { hash, randomBytes } from 'node:crypto';
import { type ErrorCode, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import {
  type Credential,
  chainHash,
  publicKeySchema,
  type SigningKey,
  signatureSchema,
  text,
  verifyRecurring,
} from '../credentials/index.ts';
import { jcsOfMembers, parseAs, quote } from '../encoding.ts';
import { checkAuthority, isDenial, linkBroken, type ProvenanceRecord, recordHash, recordSchema } from './provenance.ts';

/** How far one verifier's clock may run ahead of another's. */
export const CLOCK_SKEW_SECONDS = 300;
const LAST_DATE_SECONDS = 8.64e12;

const digest = z.string().regex(/^[0-9a-f]{64}$/);
const receiptSchema = z.strictObject({
  version: z.literal(1),
  iat: z.int().min(0).max(LAST_DATE_SECONDS),
  signer: publicKeySchema,
  capability: text,
  chain_hash: digest,
  policy_hash: digest,
  /** What the verifier established: that the caller holds the chain, signed this instruction, showed its parents. */
  checked: z.array(z.enum(['holder', 'instruction', 'lineage'])),
  /** The caller's, when it was attested by hardware. */
  measurement: text.optional(),
  /** The error code of a refusal. */
  code: z
    .string()
    .regex(/^[A-Z][A-Z0-9_]*$/)
    .optional(),
  signature: signatureSchema,
});
const signedRecordSchema = recordSchema.extend({ receipt: receiptSchema });

/** A verifier's signature over a record, with the facts that the reference's record lacks. */
export type Receipt = z.output<typeof receiptSchema>;
/** The reference ignores `receipt`, so it reads and hashes this as one of its own. */
export type SignedRecord = z.output<typeof signedRecordSchema>;

const encode = jcsOfMembers([...Object.keys(receiptSchema.shape), 'domain', 'record_hash']);

function receiptBytes(record_hash: string, receipt: Partial<Receipt>): Uint8Array {
  return encode({ ...receipt, signature: undefined, domain: 'tacet-record-v1', record_hash });
}

export function signRecord(
  key: SigningKey,
  record: ProvenanceRecord,
  facts: Omit<Receipt, 'version' | 'signer' | 'signature'>,
): SignedRecord {
  const receipt = { version: 1 as const, signer: key.publicKey, ...facts };
  return { ...record, receipt: { ...receipt, signature: key.signHex(receiptBytes(recordHash(record), receipt)) } };
}

const encodeSigned = jcsOfMembers([...Object.keys(signedRecordSchema.shape), ...Object.keys(receiptSchema.shape)]);

/** What the record log holds of a record: all that is signed, and the signature. Its chain and parents follow by their hashes. */
export const loggedDigest = (record: object): Buffer => hash('sha256', encodeSigned(record), 'buffer');

export function parseSignedRecord(
  value: unknown,
  what: string,
  code: ErrorCode = 'PROVENANCE_LINK_BROKEN',
): SignedRecord {
  return parseAs(signedRecordSchema, value, code, what);
}

/** Checks the signature under the key that the record names. Whether to trust that key is the caller's question. */
export function verifyReceipt(record: SignedRecord, now: number, ownHash = recordHash(record)): void {
  const { receipt } = record;
  const name = `Record ${quote(record.record_id)}`;
  if (!verifyRecurring(receipt.signer, receiptBytes(ownHash, receipt), Buffer.from(receipt.signature, 'hex'))) {
    throw new TacetError('TRACE_RECORD_INVALID', `${name} was changed after it was signed.`);
  }
  if (receipt.iat > now + CLOCK_SKEW_SECONDS) {
    throw new TacetError('TRACE_RECORD_INVALID', `${name} is dated in the future.`);
  }
}

/** Checks that a record was made for exactly this chain, and allows nothing outside it. */
export function checkSignedAuthority(record: SignedRecord, chain: readonly Credential[]): void {
  const { chain_hash, capability, checked } = record.receipt;
  const name = `Record ${quote(record.record_id)}`;
  checkAuthority(record, chain.at(-1));
  if (chain_hash !== chainHash(chain)) throw linkBroken(`${name} was made for another chain.`);
  if (isDenial(record)) return;
  if (!checked.includes('holder')) throw linkBroken(`${name} allows a caller that proved nothing.`);
  if (!record.scope.includes(capability)) throw linkBroken(`${name} allows ${quote(capability)}, outside its scope.`);
}

const GRANT_ID = /^tacet1\.([0-9a-f]{64})\.[0-9a-f]{32}$/;

/**
 * The id of a credential that a caller issues to its callee during a call. It names the key that signs the callee's
 * records, so the delegator's own signature says who may record this hop.
 */
export function grantId(signer: string): string {
  return `tacet1.${signer}.${randomBytes(16).toString('hex')}`;
}

export function signerNamedBy(credential: Credential): string | undefined {
  return GRANT_ID.exec(credential.credential_id)?.[1];
}

/**
 * A grant is issued only in a call, so a call that rests on one has a parent. That holds for the whole chain: a holder
 * could otherwise issue itself one more credential and pose as the first hop.
 */
export function restsOnGrant(chain: readonly Credential[]): boolean {
  return chain.some((credential) => signerNamedBy(credential) !== undefined);
}

/** Whether the chain itself lets `signer` record the call in which `credential`'s subject was the callee. */
export function speaksFor(signer: string, credential: Credential): boolean {
  return signer === credential.subject || signer === signerNamedBy(credential);
}
