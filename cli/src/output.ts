import type { Finding } from '@tacet/runtime/checks';
import type { TacetError } from '@tacet/shared/errors';

/** Text from elsewhere, with the characters that could steer a terminal written out as escapes. */
export function printable(text: string): string {
  return text
    .replaceAll('\r\n', '\n')
    .replace(
      /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu,
      (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`,
    );
}

/** Rows in aligned columns; the first is the heading. */
export function table(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  );
  return cells
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}

export const isoDate = (ms: number): string => new Date(ms).toISOString();

export function printJson(value: unknown): void {
  console.log(printable(JSON.stringify(value, null, 2)));
}

/** Prints the outcome of some checks, and returns the exit code. */
export function printFindings(findings: readonly Finding[], json: boolean): number {
  const ok = findings.every(({ result }) => result !== 'failed');
  if (json) printJson({ ok, checks: findings });
  else console.log(table(findings.map(({ check, result, detail }) => [result, check, detail])));
  return ok ? 0 : ExitCode.failed;
}

export const ExitCode = { failed: 1, usage: 2, unreachable: 3, refused: 4, unknown: 5 } as const;

const BY_CODE: readonly (readonly [RegExp, number])[] = [
  [/^(CONFIG_ERROR|INSECURE_HTTP|FILE_UNREADABLE|BAD_ADDRESS|TRACE_INVALID|PLUGIN_INVALID)$/, ExitCode.usage],
  [/_UNREACHABLE$/, ExitCode.unreachable],
  [/^(TOKEN|ACCOUNT|QUOTA|PROFILE)_/, ExitCode.refused],
  [/^OUTCOME_UNKNOWN$/, ExitCode.unknown],
];

export function exitCodeOf(error: TacetError): number {
  return BY_CODE.find(([pattern]) => pattern.test(error.code))?.[1] ?? ExitCode.failed;
}
