import { utf8 } from '@tacet/shared/bytes';
import { NEVER, type Store } from '../store/index.ts';
import { parseStored } from './stored.ts';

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
