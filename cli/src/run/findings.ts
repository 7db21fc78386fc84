import type { Finding } from '@tacet/runtime/checks';
import { ExitCode } from '../exit-codes.ts';
import { printJson, table } from '../output.ts';

/** Prints the outcome of some checks, and returns the exit code. */
export function report(findings: readonly Finding[], json: boolean): number {
  const ok = findings.every(({ result }) => result !== 'failed');
  if (json) printJson({ ok, checks: findings });
  else console.log(table(findings.map(({ check, result, detail }) => [result, check, detail])));
  return ok ? 0 : ExitCode.failed;
}
