import type { ChainRules, Credential } from '../credentials/index.ts';
import { quote } from '../encoding.ts';
import { isDenial, linkBroken, type ProvenanceRecord, type Receipt, type TrustedSigner } from '../records/index.ts';

export interface AuditRules extends ChainRules {
  /** Chains that the records must match. Signed records bring their own, so these only narrow what passes. */
  readonly chains?: readonly (readonly Credential[])[];
  /** If given, every record must be signed by one of these. */
  readonly trustedSigners?: readonly TrustedSigner[];
  readonly requireSigned?: boolean;
}

/** What a passing audit can leave open. */
export const GAPS = {
  signatures: 'some records are unsigned, so anyone could have written them or edited the last',
  trusted_signers: 'who signed the records (give --trusted-signer)',
  signer_binding: 'that each signer acts for the agent at its hop (give --trusted-signer KEY=AGENT_KEY)',
  chain: 'the credentials behind some records (give --chain)',
  trusted_root: 'who issued the first credential (give --trusted-root)',
  revocation: 'whether a credential was revoked (give --revocations)',
  holder: 'that the presenter holds the last key, which only a live call shows',
  lineage: 'the earlier hops of some calls, whose callers showed no parent records',
  instruction_binding: 'that the caller signed the instruction, in some calls',
  attestation_evidence: "hardware evidence: the records hold only their signers' appraisal of it",
  completeness: 'that no record was withheld',
  logging: 'the dates of some records, which no given checkpoint covers',
  late: 'the dates of some records, which the log took in over an hour later',
  expired: 'the records that have expired, by a retention that the operator chose',
  earlier_intervals: 'that no interval before this part covers its time too (monitor the log, or audit a whole export)',
  witnesses: 'that everyone is shown this same log (give --witness)',
  outside_time: "the log's own times (give --witness, --timestamp or --anchor)",
} as const;
export type Gap = keyof typeof GAPS;

/** The gaps in their order, with those that follow from the rules. */
export function closingGaps(gaps: Set<Gap>, rules: AuditRules): Gap[] {
  if (gaps.has('chain') && (rules.trustedRoots || rules.revocations)) {
    throw linkBroken(
      'Some records come with no chain, so their root and revocation cannot be checked. Give --chain, or leave out --trusted-root and --revocations.',
    );
  }
  if (!rules.trustedRoots) gaps.add('trusted_root');
  if (!rules.revocations) gaps.add('revocation');
  return (Object.keys(GAPS) as Gap[]).filter((gap) => gaps.has(gap));
}

/** One verified record, in its place in the workflow. */
export interface Hop {
  /** For a TRACE record: its hash, credential and subject under these names. */
  readonly record: ProvenanceRecord;
  readonly receipt?: Receipt;
  readonly signer?: string;
  readonly chain?: readonly Credential[];
  readonly children: Hop[];
}

/** False for the refusal of a caller who never showed that it holds the chain it presented. */
export function isProven({ receipt, record }: Pick<Hop, 'receipt' | 'record'>): boolean {
  return !receipt || !isDenial(record) || receipt.checked.includes('holder');
}

export interface AuditReport {
  /** `reference` is one straight path of unsigned records. */
  readonly format: 'reference' | 'signed' | 'trace';
  /** Each record once, however many exports hold it, in the order given. */
  readonly hops: readonly Hop[];
  /** The first call of each workflow. */
  readonly roots: readonly Hop[];
  readonly notChecked: readonly Gap[];
}

/** A report without its records. Anyone can have a request refused, so unproven ones are counted and describe nothing. */
export interface AuditSummary extends Pick<AuditReport, 'format' | 'notChecked'> {
  readonly records: number;
  readonly denied: number;
  readonly unproven: number;
  readonly workflows: number;
  /** The last proven call that led to no other. */
  readonly leaf: ProvenanceRecord | undefined;
  readonly signers: readonly string[];
}

export function summaryOf({ format, hops, roots, notChecked }: AuditReport): AuditSummary {
  const proven = hops.filter(isProven);
  return {
    format,
    records: hops.length,
    denied: hops.filter(({ record }) => isDenial(record)).length,
    unproven: hops.length - proven.length,
    workflows: roots.filter(isProven).length,
    leaf: proven.findLast(({ children }) => !children.some(isProven))?.record,
    signers: [...new Set(hops.flatMap(({ signer }) => signer ?? []))],
    notChecked,
  };
}

/** Formats workflows for a person, a call to a line. `names` gives keys their names; others are cut short. */
export function formatTree(roots: readonly Hop[], names: ReadonlyMap<string, string> = new Map()): string {
  const lines: string[] = [];
  const pending = roots.toReversed().map((hop) => ({ hop, lead: '', indent: '' }));
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { hop, lead, indent } = next;
    lines.push(lead + describe(hop, names));
    for (const [fromEnd, child] of hop.children.toReversed().entries()) {
      const [branch, below] = fromEnd === 0 ? ['└─ ', '   '] : ['├─ ', '│  '];
      pending.push({ hop: child, lead: indent + branch, indent: indent + below });
    }
  }
  return lines.join('\n');
}

function describe(hop: Hop, names: ReadonlyMap<string, string>): string {
  const { record, receipt, signer } = hop;
  const party = (key: string): string => names.get(key) ?? (/^[0-9a-f]{64}$/.test(key) ? key.slice(0, 12) : quote(key));
  const capability = receipt?.capability ?? record.requested_capability;
  const caller = isProven(hop) ? party(record.subject) : `${party(record.subject)} (unproven)`;
  return [
    isDenial(record) ? 'REFUSED' : 'allowed',
    receipt ? `${caller} → ${party(receipt.signer)}` : caller,
    capability != null && quote(capability),
    record.scope.length > 0 && `scope [${record.scope.map(quote).join(', ')}]`,
    record.caller_attestation !== 'not_offered' && `attestation ${record.caller_attestation}`,
    receipt && new Date(receipt.iat * 1000).toISOString().replace('.000', ''),
    !receipt && (signer ? `signed by ${party(signer)}` : 'unsigned'),
    isDenial(record) && (receipt?.code ?? quote(record.denial_reason ?? '')),
  ]
    .filter(Boolean)
    .join('  ');
}
