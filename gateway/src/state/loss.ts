import type { Logger } from '@tacet/runtime/log';
import { utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { type KeyState, readSchedule, retireKeys } from '../front/keys/schedule.ts';
import { NEVER, type Store } from '../store/index.ts';
import { lastRecovery, RECOVERED_AT } from './recovery.ts';

/** In `settings`, while a restore is filling a store that no server has used. */
export const RESTORING_KEY = 'restoring';
/** In `settings`, from a recovery until the next start of a server. */
const UNSTARTED_KEY = 'unstarted';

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
  await startOver(state);
}

/** Retires the keys, and notes that calls up to now may have left no marker. */
export async function startOver(state: KeyState): Promise<void> {
  await state.store.put('settings', UNSTARTED_KEY, new Uint8Array(), NEVER);
  await retireKeys(state);
  await state.store.put('settings', RECOVERED_AT, utf8(String(Date.now())), NEVER);
}

/**
 * A restored or copied store may wait for hours while its original goes on serving. It knows none of those calls either,
 * nor the generations of their keys. So its recovery counts from when the first server starts on it.
 */
export async function finishRecovery(state: KeyState): Promise<void> {
  if (!(await state.store.get('settings', UNSTARTED_KEY))) return;
  if ((await readSchedule(state)).schedule.periods.length === 0) await startOver(state);
  await state.store.delete('settings', UNSTARTED_KEY);
}

export async function refuseHalfRestored(store: Store): Promise<void> {
  if (!(await store.get('settings', RESTORING_KEY))) return;
  throw new TacetError('STORE_RESTORING', 'A restore into this store has not finished. Run tacet restore again.');
}
