/** `verify-chain` and `verify-dag`, with the reference's flags, its one line of JSON and its exit codes. */
import {
  type AuditReport,
  type AuditRules,
  type AuditSummary,
  auditLarge,
  auditRecords,
  formatTree,
  GAPS,
  type Gap,
  openSource,
  type Source,
  sourceOf,
  summaryOf,
} from '@tacet/ca2a/audit';
import { ChainRefVerifier, submissionSchema } from '@tacet/ca2a/chain-ref';
import {
  type ChainRules,
  parseChain,
  publicKeySchema,
  RevocationFile,
  readChain,
  verifyChain,
} from '@tacet/ca2a/credentials';
import { parseAs, readJsonFile } from '@tacet/ca2a/encoding';
import { isDenial, linkBroken, type TrustedSigner } from '@tacet/ca2a/records';
import { flag, integer, parseSettings, unixSeconds } from '@tacet/runtime/settings';
import { hasCode, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { ExitCode, isoDate, printable } from '../output.ts';
import { readNames } from './names.ts';
import { checkPeriod } from './period.ts';
import { findRecord, listsRecords, readSaved } from './saved-record.ts';
import { anchorShape, logShape, verifyLogs } from './verify-logs.ts';

const rulesShape = {
  maxDepth: integer(Number.MIN_SAFE_INTEGER).optional(),
  // The reference takes any whole number.
  atTime: unixSeconds(Number.MAX_SAFE_INTEGER).optional(),
  trustedRoot: z.array(z.string().trim()).optional(),
  revocations: z.string().optional(),
  requireSigned: flag.optional(),
  json: flag.optional(),
};
type RuleFlags = z.output<z.ZodObject<typeof rulesShape>>;

function parseKey(text: string, flagName: string): string {
  return parseSettings(publicKeySchema, text.trim().toLowerCase(), () => flagName);
}

function chainRules({ maxDepth, atTime, trustedRoot, revocations }: RuleFlags): ChainRules {
  return {
    maxDepth,
    atTime,
    trustedRoots: trustedRoot?.map((key) => parseKey(key, '--trusted-root')),
    revocations: revocations === undefined ? undefined : new RevocationFile(revocations).current(),
  };
}

function printLine(result: object): void {
  console.log(printable(JSON.stringify(result)));
}

function describeGaps(gaps: readonly Gap[]): string {
  return ['Not checked:', ...gaps.map((gap) => `  - ${GAPS[gap]}`)].join('\n');
}

/** With `inline` false the line has exactly the reference's members, for programs written against that. */
function printVerified(result: object, gaps: readonly Gap[], inline: boolean): void {
  printLine({ verified: true, ...result, ...(inline && { not_checked: gaps }) });
  if (!inline) console.error(describeGaps(gaps));
}

const NO_VERDICT = ['CONFIG_ERROR', 'FILE_UNREADABLE', 'INSECURE_HTTP', 'PEER_UNREACHABLE', 'PEER_REFUSED'] as const;

/** A fault in what is being verified is a result. One in the command line, or at a chain's node, is not. */
async function reportingFaults(verify: () => number | Promise<number>): Promise<number> {
  try {
    return await verify();
  } catch (error) {
    if (!(error instanceof TacetError) || hasCode(error, ...NO_VERDICT)) throw error;
    printLine({ verified: false, code: error.code, error: error.message });
    return ExitCode.failed;
  }
}

const chainSchema = z.strictObject({
  ...rulesShape,
  ...anchorShape,
  chain: z.string(),
  publicKeys: z.string().optional(),
});
type Flags = z.output<typeof chainSchema>;

export const verifyChainFile: Run = async ({ settings }) => {
  const flags = await settings(chainSchema);
  return reportingFaults(() => {
    const document = readJsonFile(flags.chain, 'INVALID_CREDENTIAL');
    const members = Object.keys(Object(document));
    const isChainRef = members.includes('chain_artifact') && !members.includes('chain');
    return isChainRef ? verifyChainRef(document, flags) : verifyCredentials(document, flags);
  });
};

function verifyCredentials(document: unknown, flags: Flags): number {
  if (flags.publicKeys || flags.anchor) {
    throw new TacetError(
      'CONFIG_ERROR',
      `--${flags.anchor ? 'anchor' : 'public-keys'} is for delegation-chain-ref-v1 only.`,
    );
  }
  const rules = chainRules(flags);
  const chain = parseChain(document);
  const { scope } = verifyChain(chain, rules);
  const gaps: Gap[] = [];
  if (!rules.trustedRoots) gaps.push('trusted_root');
  if (!rules.revocations) gaps.push('revocation');
  printVerified({ hops: chain.length, leaf_scope: scope }, [...gaps, 'holder'], flags.json ?? false);
  return 0;
}

async function verifyChainRef(document: unknown, flags: Flags): Promise<number> {
  const { publicKeys: file, requireSigned, trustedRoot: trustedRoots, atTime } = flags;
  if (flags.revocations !== undefined || flags.maxDepth !== undefined) {
    throw new TacetError('CONFIG_ERROR', '--revocations and --max-depth do not apply to delegation-chain-ref-v1.');
  }
  const publicKeys =
    file === undefined
      ? undefined
      : parseAs(z.record(z.string(), z.base64()), readJsonFile(file, 'CONFIG_ERROR'), 'CONFIG_ERROR', file);
  const verifier = new ChainRefVerifier({ publicKeys, requireSigned, trustedRoots, atTime });
  const { verified, failures, notChecked } = verifier.verify(document);
  const fault = { code: failures[0], error: `The chain fails: ${failures.join(', ')}.`, failures };
  const anchored = verified && flags.anchor ? { anchored: await anchorsOf(document, flags) } : {};
  // One run knows nothing of the chains that earlier runs accepted.
  printLine({ verified, ...(!verified && fault), ...anchored, not_checked: [...notChecked, 'replay'] });
  return verified ? 0 : ExitCode.failed;
}

/** An anchor on the chain's own reference dates all of it. One on the leaf's action dates that action alone. */
async function anchorsOf(document: unknown, flags: Flags): Promise<object[]> {
  const { delegation_chain_ref, chain_artifact } = submissionSchema.parse(document);
  const values = [delegation_chain_ref, chain_artifact.leaf_action_ref].map((ref) => Buffer.from(ref, 'hex'));
  const dated = await (await import('./anchors.ts')).datesOf(values, flags);
  return dated.map(({ value, time }) => ({
    ref: value === values[0] ? 'delegation_chain_ref' : 'leaf_action_ref',
    existed_by: isoDate(time),
  }));
}

const dagSchema = z.strictObject({
  ...rulesShape,
  ...logShape,
  dag: z.array(z.string()),
  chain: z.array(z.string()).optional(),
  trustedSigner: z.array(z.string()).optional(),
  tree: flag.optional(),
  names: z.string().optional(),
});

const UNTRUSTED = 'The records agree with each other, but anyone could have written them. Give --trusted-signer.';

export const verifyDagFiles: Run = async ({ settings }) => {
  const flags = await settings(dagSchema);
  checkPeriod(flags);
  const rules: AuditRules = {
    ...chainRules(flags),
    requireSigned: flags.requireSigned,
    trustedSigners: flags.trustedSigner?.map(parseSigner),
  };
  const names = flags.names === undefined ? undefined : readNames(flags.names, rules.trustedSigners);
  return reportingFaults(async () => {
    const sources = flags.dag.map(openRecords);
    // Only a log can tell an idle time from an export that was emptied.
    if (!flags.checkpoint && sources.every(isEmpty)) throw linkBroken('There are no records.');
    const drawn = flags.tree || names !== undefined;
    const { summary, roots } = audit(sources, flags.chain, rules, drawn);
    const { format } = summary;
    const { facts, lines, notChecked } = await verifyLogs(sources, flags, summary.notChecked);
    const result = { ...summarise(summary), ...facts };
    // Anyone can make records that agree with themselves.
    const trusted = rules.trustedSigners !== undefined;
    // The verdict on the reference's own files, which have no signatures, is the reference's.
    const passed = trusted || format === 'reference';
    if (drawn) {
      const verdict = [trusted ? 'Verified.' : UNTRUSTED, ...lines, describeGaps(notChecked)];
      console.log(`${formatTree(roots, names) || 'There are no records.'}\n\n${verdict.join('\n')}`);
    } else if (passed) {
      printVerified(result, notChecked, flags.json || format !== 'reference');
    } else {
      printLine({ verified: false, consistent: true, ...result, not_checked: notChecked });
      console.error(UNTRUSTED);
    }
    return passed ? 0 : ExitCode.failed;
  });
};

/** An export or other list, or else a caller's copy as it was saved. */
function openRecords(file: string): Source {
  const source = openSource(file, { read: readSaved });
  const record = !listsRecords(source.document) && findRecord(source.document);
  return record ? sourceOf({ records: [record] }, file) : source;
}

function isEmpty(source: Source): boolean {
  for (const _ of source.list('records')) return false;
  return true;
}

/** Large exports are read a record at a time. A drawing, and the other formats, need every record in memory. */
function audit(
  sources: readonly Source[],
  chainFiles: string[] | undefined,
  rules: AuditRules,
  drawn: boolean,
): { summary: AuditSummary; roots: AuditReport['roots'] } {
  const large = sources.filter(({ document }) => document === undefined);
  const isExport = (source: Source): boolean => {
    for (const record of source.list('records')) return Object(record).receipt !== undefined;
    return true;
  };
  if (sources.every(isEmpty) || (!drawn && large.length > 0 && large.every(isExport))) {
    return { summary: auditLarge(sources, { ...rules, chains: chainFiles?.map(readChain) }), roots: [] };
  }
  const documents = sources.map(({ name, document }) => document ?? readJsonFile(name, 'PROVENANCE_LINK_BROKEN'));
  const report = auditRecords(documents, { ...rules, chains: readChains(chainFiles, documents, rules) });
  return { summary: summaryOf(report), roots: report.roots };
}

function parseSigner(text: string): TrustedSigner {
  const at = text.indexOf('=');
  if (at < 0) return { key: parseKey(text, '--trusted-signer') };
  return {
    key: parseKey(text.slice(0, at), '--trusted-signer'),
    subject: parseKey(text.slice(at + 1), '--trusted-signer'),
  };
}

/** The reference reads the chain only after the records pass, so a fault in them outranks an unreadable chain. */
function readChains(files: string[] | undefined, documents: unknown[], rules: AuditRules): AuditRules['chains'] {
  try {
    return files?.map(readChain);
  } catch (unreadable) {
    auditRecords(documents, { ...rules, trustedRoots: undefined, revocations: undefined });
    throw unreadable;
  }
}

function summarise({ format, records, denied, unproven, workflows, leaf, signers, notChecked }: AuditSummary): object {
  return {
    records,
    leaf_scope: leaf?.scope,
    leaf_caller_attestation: leaf?.caller_attestation,
    ...(leaf &&
      isDenial(leaf) && {
        outcome: 'denied',
        requested_capability: leaf.requested_capability ?? null,
        effective_scope: leaf.effective_scope ?? [],
        denial_reason: leaf.denial_reason ?? null,
      }),
    ...(leaf && !notChecked.includes('chain') && { cross_checked: true }),
    ...(format !== 'reference' && {
      workflows,
      allowed: records - denied,
      denied,
      unproven,
      signers,
    }),
  };
}
