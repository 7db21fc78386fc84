import type { Logger } from '@tacet/runtime/log';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { type KeyState, retireKeys } from '../front/keys/schedule.ts';
import { NEVER, type Store } from '../store/index.ts';

const KEY = 'recovered-at';

/** When the store was last found to have lost writes, or 0. A call from before then may have run and left no marker. */
export async function lastRecovery(store: Pick<Store, 'get'>): Promise<number> {
  const stored = await store.get('settings', KEY);
  return stored ? Number(decodeUtf8(stored)) : 0;
}

/**
 * A store that has lost writes no longer knows which tokens were spent and which calls ran. Both were under keys that
 * it held, so with those retired neither can come again. Of the nodes that notice one loss, the first does it for all.
 */
export async function recoverFromLoss(
  state: KeyState,
  logger: Logger,
  since = Number.POSITIVE_INFINITY,
): Promise<void> {
  const { store } = state;
  if ((await lastRecovery(store)) > since) return;
  const { done: neverServed } = await store.entries('keys')[Symbol.asyncIterator]().next();
  if (neverServed) return;
  logger.warn(
    'The store is a copy, or has lost writes. Retiring its keys, so that no call runs twice and no token is spent twice. ' +
      'Revoke again any account that was revoked since the copy was made.',
  );
  await retireKeys(state);
  await store.put('settings', KEY, utf8(String(Date.now())), NEVER);
}
