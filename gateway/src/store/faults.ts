import { metrics } from '@opentelemetry/api';
import { messageOf, TacetError } from '@tacet/shared/errors';

/** The version of what both stores keep. Format 1, which was not encrypted, is converted. Any other is refused. */
export const STORE_FORMAT = 2;
/** The format of a Redis while it is being converted. */
export const CONVERTING = '1 to 2';

export const MOVED = 'tacet store migrate has moved it into Redis. Pass --redis.';

/** Each store calls it with 0 as it opens, so that the series exists before the first failure. */
export function countFailures(count: number): void {
  const description = 'Times that the store was unavailable.';
  metrics.getMeter('tacet').createCounter('tacet_store_failures', { description }).add(count);
}

export function unavailable(cause: unknown): TacetError {
  countFailures(1);
  return new TacetError('STORE_UNAVAILABLE', `The gateway's store is unavailable: ${messageOf(cause)}`);
}

export function checkFormat(found: string, where: string): number {
  if (['1', CONVERTING, String(STORE_FORMAT)].includes(found)) return Number.parseInt(found, 10);
  throw new TacetError(
    'STORE_FORMAT',
    `${where} has format ${JSON.stringify(found.slice(0, 16))}, and this tacet reads format ${STORE_FORMAT}. ` +
      'Run the version of tacet that wrote it, or a later one.',
  );
}

export function checkName(name: string): string {
  if (/^[\x20-\x7e]{0,256}$/.test(name)) return name;
  throw new TacetError('STORE_KEY', 'A name in the store must be printable ASCII of at most 256 characters.');
}
