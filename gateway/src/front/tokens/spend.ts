import { createHash } from 'node:crypto';
import { concat, equalBytes } from '@tacet/shared/bytes';
import type { Opening } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { covers, decodeToken, type Token } from '@tacet/shared/tokens';
import type { Store } from '../../store/store.ts';
import type { LiveKey } from './keys.ts';
import { refusal } from './refusals.ts';

/** A spend outlives its key by this much, for nodes whose clocks differ and for first frames still being repeated. */
export const LINGER_MS = 15 * 60_000;
const VERSION = Uint8Array.of(1);

export interface SpendParts {
  readonly store: Store;
  readonly keys: readonly LiveKey[];
  readonly overlapMs: number;
}

/** A token's or a voucher's key in the table of what is spent. */
export function spentName({ nonce, challengeDigest }: Token): string {
  return Buffer.from(concat([nonce, challengeDigest.subarray(0, 8)])).toString('base64url');
}

/** Checks the opening's token and spends it on this call, durably. Asked again for the same call, it agrees again. */
export async function spend(
  { store, keys, overlapMs }: SpendParts,
  opening: Opening,
  callKey: Uint8Array,
): Promise<void> {
  if (opening.credential.length === 0) throw refusal('TOKEN_MISSING');
  const token = decodeToken(opening.credential);
  const name = spentName(token);
  const purchase = createHash('sha256').update(callKey).update(` ${opening.agent} ${opening.operation}`).digest();
  const entry = concat([VERSION, purchase.subarray(0, 16)]);

  const now = Date.now();
  const sameKey = keys.filter(({ key }) => equalBytes(key.id, token.tokenKeyId));
  const live = sameKey.find(({ challengeDigest }) => equalBytes(challengeDigest, token.challengeDigest));
  if (!live || now >= live.period.end + overlapMs) {
    // A caller that hears "expired" pays again and calls again, so a call that was paid for must never hear it.
    const held = await store.get('spent', name);
    if (held && equalBytes(held, entry)) {
      if (opening.minute !== 0) return;
      // A request without a date is remembered only while its keys last, so this one could run a second time.
      throw new TacetError('REPLAYED', 'This request has been seen before, and was not run again.');
    }
    // An outside key outlives its periods: under it, an unknown challenge is most likely an old one.
    throw refusal(!live && sameKey.some(({ privateKey }) => privateKey) ? 'TOKEN_INVALID' : 'TOKEN_EXPIRED');
  }
  if (!live.key.verify(token)) throw refusal('TOKEN_INVALID');
  if (now < live.period.start - overlapMs) throw refusal('TOKEN_EARLY');
  if (!covers(live, opening.agent, opening.operation)) throw refusal('TOKEN_SCOPE');

  const held = await store.putIfAbsent('spent', name, entry, live.period.end + overlapMs + LINGER_MS);
  if (held && !equalBytes(held, entry)) throw refusal('TOKEN_SPENT');
}
