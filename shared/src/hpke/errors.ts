import { TacetError } from '../errors/index.ts';

export function undecryptable(cause?: unknown): TacetError {
  const message = 'The message does not decrypt: it was altered, cut short or sealed to another key.';
  return new TacetError('OHTTP_DECRYPT', message, { cause });
}

export function unusableKey(cause: unknown): TacetError {
  return new TacetError('OHTTP_KEY', 'The public key is not a usable point. Fetch the keys again.', { cause });
}
