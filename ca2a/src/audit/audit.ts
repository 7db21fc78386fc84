import { TacetError } from '@tacet/shared/errors';
import { verifyChain } from '../credentials/index.ts';
import { unwrapList } from '../encoding.ts';
import {
  crossCheckPath,
  linkBroken,
  parseRecord,
  type TraceHop,
  traceSigner,
  verifyPath,
  verifyTraceDag,
} from '../records/index.ts';
import { auditForest, verifyRecordedChain } from './forest.ts';
import { type AuditReport, type AuditRules, closingGaps, type Gap, type Hop } from './report.ts';

export { exportRecords, type Period, RecordExporter } from './export.ts';
export { auditLarge } from './large.ts';
export { auditLogs, type Coverage, type LogReport } from './logged.ts';
export {
  type AuditReport,
  type AuditRules,
  type AuditSummary,
  formatTree,
  GAPS,
  type Gap,
  type Hop,
  isProven,
  summaryOf,
} from './report.ts';
export { openSource, type Source, sourceOf } from './source.ts';

/**
 * Rebuilds workflows from records, offline, and throws at the first fault. Each document is `{"records": [...]}` or a
 * bare list: an operator's export, the reference's records, or TRACE records.
 *
 * @example
 * const { roots, notChecked } = auditRecords([exportOfB, exportOfC], { trustedRoots, trustedSigners });
 */
export function auditRecords(documents: readonly unknown[], rules: AuditRules = {}): AuditReport {
  const records = documents.flatMap((document) => unwrapList(document, 'records', 'PROVENANCE_LINK_BROKEN'));
  if (records.length === 0) throw linkBroken('There are no records.');
  const has = (member: string) => (record: unknown) => Object.hasOwn(Object(record), member);
  const gaps = new Set<Gap>(['completeness']);

  let format: AuditReport['format'];
  let hops: Hop[];
  if (records.every(has('eat_profile'))) [format, hops] = ['trace', auditTrace(records, rules, gaps)];
  else if (documents.length > 1 || records.some(has('receipt')) || rules.requireSigned || rules.trustedSigners) {
    [format, hops] = ['signed', auditForest(records, rules, gaps)];
  } else [format, hops] = ['reference', auditPath(records, rules, gaps)];

  if (hops.some(({ record }) => record.caller_attestation === 'hardware')) gaps.add('attestation_evidence');
  const children = new Set(hops.flatMap((hop) => hop.children));
  const roots = hops.filter((hop) => !children.has(hop));
  return { format, hops, roots, notChecked: closingGaps(gaps, rules) };
}

/** The reference's order: records, then the chain, then one against the other. */
function auditPath(values: readonly unknown[], rules: AuditRules, gaps: Set<Gap>): Hop[] {
  const records = values.map((value, index) => parseRecord(value, `Record ${index}`));
  verifyPath(records);
  gaps.add('signatures');
  const { chains } = rules;
  if (!chains?.length) gaps.add('chain');
  for (const chain of chains ?? []) {
    verifyChain(chain, rules);
    crossCheckPath(records, chain);
  }
  const hops = records.map((record): Hop => ({ record, children: [] }));
  for (const [index, hop] of hops.entries()) hops[index - 1]?.children.push(hop);
  return hops;
}

function auditTrace(records: readonly unknown[], rules: AuditRules, gaps: Set<Gap>): Hop[] {
  const { trustedSigners, chains } = rules;
  if (!trustedSigners) {
    throw new TacetError(
      'TRACE_RECORD_INVALID',
      'TRACE records verify only against known keys. Give --trusted-signer.',
    );
  }
  if (!chains) gaps.add('chain');
  const hops = new Map<TraceHop, Hop>();
  for (const traced of verifyTraceDag(records, { trustedSigners, chains })) {
    const { record, hash, chain } = traced;
    const signer = traceSigner(record);
    const leaf = chain && verifyRecordedChain(chain, `Record ${hash}`, record.iat, rules);
    const pinned = trustedSigners.some(({ key, subject }) => key === signer && subject === leaf?.subject);
    if (!leaf || !(pinned || signer === leaf.subject)) gaps.add('signer_binding');
    if (record.runtime.platform !== 'software-only') gaps.add('attestation_evidence');
    const hop: Hop = {
      record: {
        record_id: hash,
        credential_id: leaf?.credential_id ?? record.delegation?.credential_id ?? '',
        subject: record.subject,
        scope: leaf?.scope ?? [],
        parent_record_hash: record.delegation?.parent_record_hash ?? null,
        caller_attestation: 'not_offered',
      },
      signer,
      chain,
      children: [],
    };
    hops.set(traced, hop);
    if (traced.parent) hops.get(traced.parent)?.children.push(hop);
  }
  return [...hops.values()];
}
