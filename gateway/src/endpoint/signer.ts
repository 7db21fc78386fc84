import { createHash, randomBytes } from 'node:crypto';
import type { EndpointSigner } from '@tacet/shared/mls';
import type { GatewayState } from '../state/index.ts';
import { lastRecovery } from '../state/recovery.ts';
import { NEVER } from '../store/store.ts';

const STORE_ID_BYTES = 8;

/** The store's id outlives a restart. A new folder has another, and so has each restore, since it lacks the later markers. */
export async function endpointSigner({
  store,
  identity,
}: Pick<GatewayState, 'store' | 'identity'>): Promise<EndpointSigner> {
  const fresh = randomBytes(32);
  const seed = (await store.putIfAbsent('settings', 'store-id.v1', fresh, NEVER)) ?? fresh;
  const digest = createHash('sha256')
    .update(seed)
    .update(`${await lastRecovery(store)}`)
    .digest();
  return {
    publicKey: identity.publicKey,
    sign: (message) => identity.sign(message),
    storeId: digest.subarray(0, STORE_ID_BYTES),
  };
}
