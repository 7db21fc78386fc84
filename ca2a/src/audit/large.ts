import { isDenial, recordHash } from '../records/index.ts';
import { checkOnce, identityOf, linkHop, readHop, unnest } from './forest.ts';
import { Piles } from './piles.ts';
import { type AuditRules, type AuditSummary, closingGaps, type Gap, type Hop, isProven } from './report.ts';
import type { Source } from './source.ts';

/** `at` is where the record first came. */
type Placed = Hop & { readonly at: number };

/**
 * `auditForest` for any number of records, even none, in bounded memory. Each record goes into the pile of its own hash,
 * and again into that of its parent's, where the two meet.
 */
export function auditLarge(sources: readonly Source[], rules: AuditRules): AuditSummary {
  const bytes = sources.reduce((sum, source) => sum + source.bytes, 0);
  const [own, children] = [new Piles<Placed & { hash: string }>(bytes), new Piles<Placed>(bytes)];
  const gaps = new Set<Gap>(['completeness']);
  const signers = new Set<string>();
  const tally = { records: 0, denied: 0, unproven: 0, workflows: 0 };
  let leaf: Placed | undefined;

  function sortIntoPiles(): void {
    let at = 0;
    for (const source of sources) {
      for (const item of source.list('records')) {
        for (const value of unnest(item)) {
          const hop = { ...readHop(value, `Record ${at}`, rules, gaps), at: at++ };
          const [hash, link] = [recordHash(hop.record), hop.record.parent_record_hash];
          own.add(hash, { ...hop, hash });
          if (link !== null) children.add(link, hop);
          if (hop.signer) signers.add(hop.signer);
        }
      }
    }
  }

  const unsignedIds = new Set<string>();
  function auditPile(pile: number): void {
    const distinct = new Map<string, Placed & { hash: string }>();
    for (const hop of own.read(pile)) {
      const known = distinct.get(identityOf(hop));
      if (!known?.chain) distinct.set(identityOf(hop), { ...hop, at: known?.at ?? hop.at });
    }
    const byHash = new Map<string, Hop[]>();
    for (const hop of distinct.values()) {
      checkOnce(hop, unsignedIds, gaps);
      if (!byHash.get(hop.hash)?.push(hop)) byHash.set(hop.hash, [hop]);
      if (hop.record.parent_record_hash === null) linkHop(hop, [], rules, gaps);
      if (hop.record.parent_record_hash === null && isProven(hop)) tally.workflows++;
      if (hop.record.caller_attestation === 'hardware') gaps.add('attestation_evidence');
      tally.records++;
      if (isDenial(hop.record)) tally.denied++;
      if (!isProven(hop)) tally.unproven++;
    }
    const [parents, orphans] = [new Set<Hop>(), new Set<string>()];
    for (const hop of children.read(pile)) {
      const parent = linkHop(hop, byHash.get(hop.record.parent_record_hash as string) ?? [], rules, gaps);
      if (!isProven(hop)) continue;
      if (parent) parents.add(parent);
      else orphans.add(identityOf(hop));
    }
    tally.workflows += orphans.size;
    for (const hop of distinct.values())
      if (isProven(hop) && !parents.has(hop) && hop.at > (leaf?.at ?? -1)) leaf = hop;
  }

  try {
    sortIntoPiles();
    for (let pile = 0; pile < own.count; pile++) auditPile(pile);
  } finally {
    own.close();
    children.close();
  }
  return {
    format: 'signed',
    ...tally,
    leaf: leaf?.record,
    signers: [...signers],
    notChecked: closingGaps(gaps, rules),
  };
}
