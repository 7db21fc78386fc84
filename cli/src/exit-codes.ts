import type { TacetError } from '@tacet/shared/errors';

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
