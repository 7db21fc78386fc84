import { type AuditReport, type AuditRules, auditRecords, formatTree, isProven } from '@tacet/ca2a/audit';
import { readChain } from '@tacet/ca2a/credentials';
import { readJsonFile } from '@tacet/ca2a/encoding';
import { isDenial, type TrustedSigner } from '@tacet/ca2a/records';
import { flag } from '@tacet/runtime/settings';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { ExitCode } from '../exit-codes.ts';
import {
  chainRules,
  describeGaps,
  parseKey,
  printLine,
  printVerified,
  reportingFaults,
  rulesShape,
} from './verdict.ts';

const schema = z.strictObject({
  ...rulesShape,
  dag: z.array(z.string()),
  chain: z.array(z.string()).optional(),
  trustedSigner: z.array(z.string()).optional(),
  tree: flag.optional(),
});

const UNTRUSTED = 'The records agree with each other, but anyone could have written them. Give --trusted-signer.';

export const verifyDagFiles: Run = async ({ settings }) => {
  const flags = await settings(schema);
  const rules: AuditRules = {
    ...chainRules(flags),
    requireSigned: flags.requireSigned,
    trustedSigners: flags.trustedSigner?.map(parseSigner),
  };
  return reportingFaults(() => {
    const documents = flags.dag.map((file) => readJsonFile(file, 'PROVENANCE_LINK_BROKEN'));
    const report = auditRecords(documents, { ...rules, chains: readChains(flags.chain, documents, rules) });
    const { roots, notChecked, format } = report;
    // Anyone can make records that agree with themselves.
    const trusted = rules.trustedSigners !== undefined;
    // The verdict on the reference's own files, which have no signatures, is the reference's.
    const passed = trusted || format === 'reference';
    if (flags.tree)
      console.log(`${formatTree(roots)}\n\n${trusted ? 'Verified.' : UNTRUSTED}\n${describeGaps(notChecked)}`);
    else if (passed) {
      printVerified(summarise(report), notChecked, flags.json || format !== 'reference');
    } else {
      printLine({ verified: false, consistent: true, ...summarise(report), not_checked: notChecked });
      console.error(UNTRUSTED);
    }
    return passed ? 0 : ExitCode.failed;
  });
};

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

/** Anyone can have a request refused, with any claims in it. Such records are counted, and describe nothing. */
function summarise({ format, hops, roots, notChecked }: AuditReport): object {
  const proven = hops.filter(isProven);
  const leaf = proven.findLast(({ children }) => !children.some(isProven))?.record;
  const denied = hops.filter(({ record }) => isDenial(record)).length;
  return {
    records: hops.length,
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
      workflows: roots.filter(isProven).length,
      allowed: hops.length - denied,
      denied,
      unproven: hops.length - proven.length,
      signers: [...new Set(hops.flatMap(({ signer }) => signer ?? []))],
    }),
  };
}
