import { TacetError } from '@tacet/shared/errors';
import type { z } from 'zod';
import { type Credential, type SigningKey, verifySignature } from '../credentials/index.ts';
import { digestOf, jcs, nowSeconds, parseAs } from '../encoding.ts';
import { linkBroken } from './provenance.ts';
import { CLOCK_SKEW_SECONDS } from './signed.ts';
import { TRACE_PROFILE, traceSchema } from './trace-schema.ts';

const INVALID = 'TRACE_RECORD_INVALID';

export type TraceRecord = z.output<typeof traceSchema>;

/** A key that may sign records: any record, or with `subject` only those made for the agent that has that key. */
export interface TrustedSigner {
  readonly key: string;
  readonly subject?: string;
}

/** The link to a record, which covers its signature. */
function traceRecordHash(record: TraceRecord): string {
  return `sha256:${digestOf(record)}`;
}

export function traceSigner(record: TraceRecord): string {
  return Buffer.from(record.cnf.jwk.x, 'base64url').toString('hex');
}

/**
 * Signs a TRACE record. Give `under` for every hop but the root; several records may have one parent.
 *
 * @example
 * const child = signTraceRecord(key, claims, { parent: rootRecord, credentialId: 'cred-1' });
 */
export function signTraceRecord(
  key: SigningKey,
  claims: Omit<TraceRecord, 'eat_profile' | 'delegation' | 'cnf' | 'signature'>,
  under?: { readonly parent: TraceRecord; readonly credentialId: string },
): TraceRecord {
  const body = {
    ...claims,
    eat_profile: TRACE_PROFILE,
    ...(under && {
      delegation: { parent_record_hash: traceRecordHash(under.parent), credential_id: under.credentialId },
    }),
    cnf: { jwk: { kty: 'OKP', crv: 'Ed25519', x: Buffer.from(key.publicKey, 'hex').toString('base64url') } },
  };
  const signature = Buffer.from(key.sign(jcs(body))).toString('base64url');
  return parseAs(traceSchema, { ...body, signature }, INVALID, 'The TRACE record');
}

export interface TraceRules {
  readonly trustedSigners: readonly TrustedSigner[];
  /** If given, each path from the root to a leaf must match one of these chains. They are not verified here. */
  readonly chains?: readonly (readonly Credential[])[];
  /** Unix seconds. */
  readonly now?: number;
  readonly maxAgeSeconds?: number;
}

export interface TraceHop {
  readonly record: TraceRecord;
  readonly hash: string;
  readonly parent?: TraceHop;
  /** The credentials from the root to this hop, when chains were given. */
  chain?: readonly Credential[];
}

/**
 * Verifies a tree of TRACE records, the root first and each parent before its children.
 *
 * @example
 * const hops = verifyTraceDag(records, { trustedSigners: [{ key: operatorKey }], chains: [chain] });
 */
export function verifyTraceDag(records: readonly unknown[], rules: TraceRules): TraceHop[] {
  if (records.length === 0) throw linkBroken('There are no records.');
  const hops = new Map<string, TraceHop>();
  for (const [index, value] of records.entries()) {
    const name = `Record ${index}`;
    const record = verifyRecord(value, name, rules);
    const hash = traceRecordHash(record);
    if (hops.has(hash)) throw linkBroken(`${name} repeats an earlier record.`);
    const link = record.delegation?.parent_record_hash;
    if ((index === 0) !== (link === undefined)) throw linkBroken(`${name}: all but the first need a "delegation".`);
    if (link?.startsWith('sha384:')) {
      throw new TacetError('TRACE_DIGEST_UNSUPPORTED', `${name} links by SHA-384; only SHA-256 links can be checked.`);
    }
    const parent = link === undefined ? undefined : hops.get(link);
    if (link !== undefined && !parent) throw linkBroken(`${name} does not link to any record before it.`);
    hops.set(hash, { record, hash, parent });
  }
  const tree = [...hops.values()];
  if (rules.chains) crossCheck(tree, rules.chains);
  for (const [index, hop] of tree.entries()) {
    const [key, subject] = [traceSigner(hop.record), hop.chain?.at(-1)?.subject];
    if (!rules.trustedSigners.some((signer) => signer.key === key && (signer.subject ?? subject) === subject)) {
      const whom = subject ? 'another subject' : 'one subject, which only a chain can show';
      throw new TacetError(INVALID, `Record ${index} is signed by a key that is trusted only for ${whom}.`);
    }
  }
  return tree;
}

function verifyRecord(value: unknown, name: string, rules: TraceRules): TraceRecord {
  const record = parseAs(traceSchema, value, INVALID, name);
  const { signature, ...body } = record;
  const signer = traceSigner(record);
  const age = (rules.now ?? nowSeconds()) - record.iat;
  if (!rules.trustedSigners.some(({ key }) => key === signer)) {
    throw new TacetError(INVALID, `${name} is signed by ${signer}, which is not a trusted signer.`);
  }
  if (age < -CLOCK_SKEW_SECONDS) throw new TacetError(INVALID, `${name} is dated in the future.`);
  if (age > (rules.maxAgeSeconds ?? Infinity)) throw new TacetError(INVALID, `${name} is too old.`);
  let signed: Uint8Array;
  try {
    signed = jcs(body);
  } catch (cause) {
    throw new TacetError(INVALID, `${name} has no canonical JSON form.`, { cause });
  }
  if (!verifySignature(signer, signed, Buffer.from(signature, 'base64url'))) {
    throw new TacetError(INVALID, `${name} was changed after it was signed.`);
  }
  return record;
}

function crossCheck(tree: readonly TraceHop[], chains: readonly (readonly Credential[])[]): void {
  const parents = new Set(tree.map(({ parent }) => parent));
  for (const leaf of tree.filter((hop) => !parents.has(hop))) {
    const path: TraceHop[] = [];
    for (let hop: TraceHop | undefined = leaf; hop; hop = hop.parent) path.push(hop);
    path.reverse();
    // The root's record names no credential.
    const matches = ({ credential_id }: Credential, at: number): boolean =>
      at === 0 || credential_id === path[at]?.record.delegation?.credential_id;
    const chain = chains.find((candidate) => candidate.length === path.length && candidate.every(matches));
    if (!chain) throw linkBroken(`No chain matches the records that lead to ${leaf.hash}.`);
    for (const [at, hop] of path.entries()) {
      const prefix = chain.slice(0, at + 1);
      if (hop.chain && digestOf(hop.chain) !== digestOf(prefix)) {
        throw linkBroken(`The branches under ${hop.hash} rest on different credentials.`);
      }
      hop.chain = prefix;
    }
  }
}
