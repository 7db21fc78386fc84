import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { type Credential, text } from '../credentials/index.ts';
import { jcsOfMembers, parseAs, quote, sha256Hex, sortScope } from '../encoding.ts';

const scope = z.array(text).transform(sortScope);

export const recordSchema = z.object({
  record_id: text,
  credential_id: text,
  subject: text,
  scope,
  parent_record_hash: text.nullable().default(null),
  caller_attestation: z.enum(['not_offered', 'failed', 'software-only', 'hardware']).default('not_offered'),
  decision: z.enum(['allow', 'deny']).optional(),
  requested_capability: text.nullish(),
  effective_scope: scope.nullish(),
  denial_reason: text.nullish(),
});

/** The reference's record of one hop: unsigned, and linked to its parent by hash. */
export type ProvenanceRecord = z.output<typeof recordSchema>;

export function linkBroken(message: string): TacetError {
  return new TacetError('PROVENANCE_LINK_BROKEN', message);
}

export function parseRecord(value: unknown, what = 'The record'): ProvenanceRecord {
  return parseAs(recordSchema, value, 'PROVENANCE_LINK_BROKEN', what);
}

export function isDenial(record: ProvenanceRecord): boolean {
  return record.decision === 'deny';
}

const encode = jcsOfMembers(Object.keys(recordSchema.shape));

/** What a child names as `parent_record_hash`. An allowing decision, null denial members and extras are left out. */
export function recordHash(record: ProvenanceRecord): string {
  return sha256Hex(
    encode({
      ...record,
      decision: isDenial(record) ? 'deny' : undefined,
      requested_capability: record.requested_capability ?? undefined,
      effective_scope: record.effective_scope ?? undefined,
      denial_reason: record.denial_reason ?? undefined,
    }),
  );
}

/** Verifies records as the reference does, as one straight path from the root, and returns the last. */
export function verifyPath(records: readonly ProvenanceRecord[]): ProvenanceRecord {
  const ids = new Set<string>();
  let parent: ProvenanceRecord | undefined;
  for (const [index, record] of records.entries()) {
    if (ids.has(record.record_id)) throw linkBroken(`Record ${index} repeats the id ${quote(record.record_id)}.`);
    ids.add(record.record_id);
    if (parent && isDenial(parent)) throw linkBroken(`Record ${index} follows a denial.`);
    if (record.parent_record_hash !== (parent ? recordHash(parent) : null)) {
      throw linkBroken(parent ? `Record ${index} does not link to the one before.` : 'The first record has a parent.');
    }
    parent = record;
  }
  if (!parent) throw linkBroken('There are no records.');
  return parent;
}

/** Checks that a record acts under `credential`, and claims no scope beyond it. */
export function checkAuthority(record: ProvenanceRecord, credential: Credential | undefined): void {
  const name = `Record ${quote(record.record_id)}`;
  if (credential?.credential_id !== record.credential_id || credential.subject !== record.subject) {
    throw linkBroken(`${name} does not match the chain in credential and subject.`);
  }
  const granted = new Set(credential.scope);
  if (!record.scope.every((capability) => granted.has(capability))) {
    throw linkBroken(`${name} claims a scope that its credential does not grant.`);
  }
}

/** Allowed records match the credentials one for one. A denial is extra, and may name any of them. */
export function crossCheckPath(records: readonly ProvenanceRecord[], chain: readonly Credential[]): void {
  const hops = records.filter((record) => !isDenial(record));
  if (hops.length !== chain.length) {
    throw linkBroken(`There are ${hops.length} allowed records for ${chain.length} credentials.`);
  }
  for (const [index, record] of hops.entries()) checkAuthority(record, chain[index]);
  for (const denial of records.filter(isDenial)) {
    checkAuthority(
      denial,
      chain.find(({ credential_id }) => credential_id === denial.credential_id),
    );
  }
}
