import { decodeUtf8 } from '@tacet/shared/bytes';
import type { Store } from '../store/store.ts';

export const RECOVERED_AT = 'recovered-at';

/** When the store was last found to have lost writes, or 0. A call from before then may have run and left no marker. */
export async function lastRecovery(store: Pick<Store, 'get'>): Promise<number> {
  const stored = await store.get('settings', RECOVERED_AT);
  return stored ? Number(decodeUtf8(stored)) : 0;
}
