/** What `verify-chain` and `verify-dag` share: the reference's flags, its one line of JSON and its exit codes. */
import { GAPS, type Gap } from '@tacet/ca2a/audit';
import { type ChainRules, publicKeySchema, RevocationFile } from '@tacet/ca2a/credentials';
import { flag, integer, parseSettings, unixSeconds } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { ExitCode } from '../exit-codes.ts';
import { printable } from '../output.ts';

export const rulesShape = {
  maxDepth: integer(Number.MIN_SAFE_INTEGER).optional(),
  // The reference takes any whole number.
  atTime: unixSeconds(Number.MAX_SAFE_INTEGER).optional(),
  trustedRoot: z.array(z.string().trim()).optional(),
  revocations: z.string().optional(),
  requireSigned: flag.optional(),
  json: flag.optional(),
};
type RuleFlags = z.output<z.ZodObject<typeof rulesShape>>;

export function parseKey(text: string, flagName: string): string {
  return parseSettings(publicKeySchema, text.trim().toLowerCase(), () => flagName);
}

export function chainRules({ maxDepth, atTime, trustedRoot, revocations }: RuleFlags): ChainRules {
  return {
    maxDepth,
    atTime,
    trustedRoots: trustedRoot?.map((key) => parseKey(key, '--trusted-root')),
    revocations: revocations === undefined ? undefined : new RevocationFile(revocations).current(),
  };
}

export function printLine(result: object): void {
  console.log(printable(JSON.stringify(result)));
}

export function describeGaps(gaps: readonly Gap[]): string {
  return ['Not checked:', ...gaps.map((gap) => `  - ${GAPS[gap]}`)].join('\n');
}

/** With `inline` false the line has exactly the reference's members, for programs written against that. */
export function printVerified(result: object, gaps: readonly Gap[], inline: boolean): void {
  printLine({ verified: true, ...result, ...(inline && { not_checked: gaps }) });
  if (!inline) console.error(describeGaps(gaps));
}

/** A fault in what is being verified is a result. A fault in the command line is not. */
export function reportingFaults(verify: () => number): number {
  try {
    return verify();
  } catch (error) {
    if (!(error instanceof TacetError) || error.code === 'CONFIG_ERROR') throw error;
    printLine({ verified: false, code: error.code, error: error.message });
    return ExitCode.failed;
  }
}
