import { decodeUtf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';

/** Reads version 1 of a stored JSON format. */
export function parseStored<T>(bytes: Uint8Array, what: string): T {
  const { version, ...value } = JSON.parse(decodeUtf8(bytes));
  if (version !== 1)
    throw new TacetError('STORE_VERSION', `${what} come from a later version of tacet. Upgrade this one.`);
  return value;
}
