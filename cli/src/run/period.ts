import { TacetError } from '@tacet/shared/errors';

/** A period that holds no time has no records, and must not pass for an idle one. */
export function checkPeriod({ since = 0, before = Infinity }: { since?: number; before?: number }): void {
  if (since >= before) throw new TacetError('CONFIG_ERROR', '--since must be earlier than --before.');
}
