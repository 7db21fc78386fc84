import { TacetError } from '@tacet/shared/errors';
import { type ChainRules, type Credential, chainHash, parseChain, verifyChain } from '../credentials/index.ts';
import { nowSeconds, quote } from '../encoding.ts';
import {
  CLOCK_SKEW_SECONDS,
  checkAuthority,
  checkSignedAuthority,
  isDenial,
  linkBroken,
  type ProvenanceRecord,
  parseRecord,
  parseSignedRecord,
  recordHash,
  restsOnGrant,
  signerNamedBy,
  speaksFor,
  verifyReceipt,
} from '../records/index.ts';
import type { KeptRecord } from '../verifier/verifier.ts';
import { type AuditRules, type Gap, type Hop, isProven } from './report.ts';

const UNTRUSTED = 'TRACE_RECORD_INVALID';

/** Verifies the records of any number of workflows and operators, in any order, and links them into trees. */
export function auditForest(values: readonly unknown[], rules: AuditRules, gaps: Set<Gap>): Hop[] {
  const distinct = new Map<string, Hop>();
  // Every copy is verified, so that a good one cannot cover for an edited one.
  for (const [index, value] of values.flatMap(unnest).entries()) {
    const hop = readHop(value, `Record ${index}`, rules, gaps);
    const identity = identityOf(hop);
    if (!distinct.get(identity)?.chain) distinct.set(identity, hop);
  }
  const hops = [...distinct.values()];

  const byHash = new Map<string, Hop[]>();
  const unsignedIds = new Set<string>();
  for (const hop of hops) {
    checkOnce(hop, unsignedIds, gaps);
    const hash = recordHash(hop.record);
    if (!byHash.get(hash)?.push(hop)) byHash.set(hash, [hop]);
  }
  for (const hop of hops) {
    linkHop(hop, byHash.get(hop.record.parent_record_hash ?? '') ?? [], rules, gaps)?.children.push(hop);
  }
  return hops;
}

/** The same for every copy of a record. */
export const identityOf = ({ receipt, record }: Hop): string => receipt?.signature ?? recordHash(record);

/** What is checked of the best copy of each record. */
export function checkOnce(hop: Hop, unsignedIds: Set<string>, gaps: Set<Gap>): void {
  if (!hop.chain && isProven(hop)) gaps.add('chain');
  if (!hop.receipt && unsignedIds.has(hop.record.record_id)) throw linkBroken(`${nameOf(hop)} appears twice.`);
  if (!hop.receipt) unsignedIds.add(hop.record.record_id);
}

/** Finds a record's parent among those with the hash that it names. */
export function linkHop(hop: Hop, candidates: readonly Hop[], rules: AuditRules, gaps: Set<Gap>): Hop | undefined {
  // Where the verifier saw no parent records, the link is only the caller's word, and must not spoil the audit.
  const vouched = hop.receipt?.checked.includes('lineage') ?? true;
  if (hop.record.parent_record_hash === null) {
    const posesAsFirst = restsOnGrant(hop.chain ?? []);
    if (posesAsFirst && vouched) throw linkBroken(`${nameOf(hop)} acts under a grant, but names no parent.`);
    if (posesAsFirst && !isDenial(hop.record)) gaps.add('lineage');
    return undefined;
  }
  const parent = candidates.find((candidate) => !linkFault(candidate, hop, rules));
  if (parent) {
    if (isProven(hop) && !isSignerBound(parent, hop, rules)) gaps.add('signer_binding');
  } else if (vouched) {
    const missing = "has no parent among these records. Add its operator's export with another --dag";
    throw linkBroken(`${nameOf(hop)} ${candidates[0] ? linkFault(candidates[0], hop, rules) : missing}.`);
  } else if (!isDenial(hop.record)) gaps.add('lineage');
  return parent;
}

/** An audit sink holds records as they were kept, with their parents inside. */
export function unnest(value: unknown): unknown[] {
  const { parents, chain } = Object(value);
  return Array.isArray(parents) && Array.isArray(chain) ? withParents(value as KeptRecord) : [value];
}

function nameOf({ record }: Pick<Hop, 'record'>): string {
  return `Record ${quote(record.record_id)}`;
}

export function readHop(value: unknown, name: string, rules: AuditRules, gaps: Set<Gap>): Hop {
  const members: { receipt?: unknown; chain?: unknown } = Object(value);
  if (members.receipt === undefined) {
    const record = parseRecord(value, name);
    if (rules.requireSigned || rules.trustedSigners) throw new TacetError(UNTRUSTED, `${name} is not signed.`);
    gaps.add('signatures');
    const chain = givenChain(record, rules);
    if (chain) checkAuthority(record, verifyChain(chain, rules));
    return { record, chain, children: [] };
  }

  const signed = parseSignedRecord(value, name);
  const { receipt, ...record } = signed;
  const { signer } = receipt;
  verifyReceipt(signed, nowSeconds());
  if (!rules.trustedSigners) gaps.add('trusted_signers');
  else if (!rules.trustedSigners.some(({ key }) => key === signer)) {
    throw new TacetError(UNTRUSTED, `${name} is signed by ${signer}, which is not a trusted signer.`);
  }
  if (!isProven({ record, receipt })) return { record, receipt, signer, children: [] };

  if (!isDenial(record) && !receipt.checked.includes('instruction')) gaps.add('instruction_binding');
  const chain = givenChain(record, rules) ?? (members.chain === undefined ? undefined : parseChain(members.chain));
  if (chain) {
    verifyRecordedChain(chain, nameOf({ record }), receipt.iat, rules);
    checkSignedAuthority(signed, chain);
  }
  return { record, receipt, signer, chain, children: [] };
}

/** The given chain that holds the record's credential, cut after it. */
function givenChain(record: ProvenanceRecord, { chains }: AuditRules): Credential[] | undefined {
  if (!chains) return undefined;
  for (const chain of chains) {
    const at = chain.findIndex((hop) => hop.credential_id === record.credential_id && hop.subject === record.subject);
    if (at >= 0) return chain.slice(0, at + 1);
  }
  throw linkBroken(`Record ${quote(record.record_id)} acts under a credential that is in no given chain.`);
}

function linkFault(parent: Hop, child: Hop, rules: AuditRules): string | undefined {
  if (isDenial(parent.record)) return 'follows a denial';
  if (parent.receipt && child.receipt && parent.receipt.iat > child.receipt.iat + CLOCK_SKEW_SECONDS) {
    return 'is older than its parent';
  }
  if (!parent.chain || !child.chain) return undefined;
  const above = chainHash(parent.chain);
  // As in the reference, a denial may stand under its parent's own credential.
  if (isDenial(child.record) && above === chainHash(child.chain)) return undefined;
  if (above !== chainHash(child.chain.slice(0, -1))) return "does not extend its parent's chain";
  if (!parent.signer || isSignerBound(parent, child, rules)) return undefined;
  const named = signerNamedBy(child.chain.at(-1) as Credential) !== undefined;
  const pinnedElsewhere = rules.trustedSigners?.every(({ key, subject }) => key !== parent.signer || subject);
  return named || pinnedElsewhere ? 'has a parent whose signer acts for another agent' : undefined;
}

/** The callee of one hop is the caller of the next, so the child's credential says who should have signed the parent. */
function isSignerBound({ signer }: Hop, child: Hop, { trustedSigners = [] }: AuditRules): boolean {
  const credential = child.chain?.at(-1);
  if (!signer || !credential) return false;
  const pinned = trustedSigners.some(({ key, subject }) => key === signer && subject === credential.subject);
  return pinned || speaksFor(signer, credential);
}

/** Verifies the chain behind the record `name` as of its date, unless the rules give a time. Returns its last hop. */
export function verifyRecordedChain(
  chain: readonly Credential[],
  name: string,
  iat: number,
  rules: ChainRules,
): Credential {
  const { atTime, revocations } = rules;
  // Dates are whole seconds, so a call in the second of a revocation may well have come first.
  const revokedAt = atTime ?? iat - 1;
  try {
    return verifyChain(chain, {
      ...rules,
      atTime: atTime ?? iat,
      revocations: revocations && { covers: (credential) => revocations.covers(credential, revokedAt) },
    });
  } catch (fault) {
    throw fault instanceof TacetError ? TacetError.passOn(fault.code, `${name}: ${fault.message}`) : fault;
  }
}

/** A kept record after the parents that its caller showed, each standing alone with its own part of the chain. */
export function withParents({ parents = [], ...own }: KeptRecord): KeptRecord[] {
  const earlier = parents.map((parent, at) => ({ ...parent, chain: own.chain?.slice(0, at - parents.length) }));
  return [...earlier, own];
}
