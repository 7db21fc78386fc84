import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { NEVER, type Store } from '../store/index.ts';

/** What a gateway last started with, so that `tacet address` needs no more than its store. */
export interface Published {
  readonly relayUrl: string;
  readonly agents: readonly string[];
}

export function writePublished(store: Store, published: Published): Promise<void> {
  return store.put('settings', 'published', utf8(JSON.stringify({ version: 1, ...published })), NEVER);
}

export async function readPublished(store: Store): Promise<Published | undefined> {
  const stored = await store.get('settings', 'published');
  return stored && parseStored<Published>(stored, "The gateway's saved settings");
}

/** Reads version 1 of a stored JSON format. */
export function parseStored<T>(bytes: Uint8Array, what: string): T {
  const { version, ...value } = JSON.parse(decodeUtf8(bytes));
  if (version !== 1)
    throw new TacetError('STORE_VERSION', `${what} come from a later version of tacet. Upgrade this one.`);
  return value;
}
