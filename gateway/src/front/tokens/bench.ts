import { randomBytes } from 'node:crypto';
import { blindSign } from '@tacet/shared/tokens';
import type { Store } from '../../store/store.ts';
import { type LiveKey, liveKeys, makeTokenKeys } from './keys.ts';
import { spend } from './spend.ts';

/** The gateway's work for one token, in steps that can be timed. */
export interface TokenBench {
  /** Signs one blinded message and checks the signature, on the calling thread. */
  sign(): void;
  /** Makes tokens to spend. */
  mint(count: number): Uint8Array[];
  /** Verifies a token and spends it in the store. */
  spend(token: Uint8Array): Promise<void>;
}

export async function tokenBench(store: Store): Promise<TokenBench> {
  const config = { scopes: {} };
  const start = Date.now();
  const period = { start, end: start + 3_600_000, generation: 0, tokenKeys: await makeTokenKeys(config)([]) };
  const keys = liveKeys(config, { periods: [period] }, randomBytes(32).toString('base64url'));
  const [{ key, privateKey, challenge }] = keys as [LiveKey];
  if (!privateKey) throw new Error('The key that was just made has no private half.');
  const sample = randomBytes(256).fill(0, 0, 1);
  let calls = 0;

  return {
    sign(): void {
      blindSign(privateKey, sample);
    },
    mint: (count) =>
      key
        .blind(challenge, count)
        .map(({ request, finalize }) => finalize(blindSign(privateKey, request.blindedMessage))),
    spend: (credential) =>
      spend(
        { store, keys, overlapMs: 0 },
        { minute: 0, agent: 'bench', operation: 'SendMessage', credential, length: 0 },
        Buffer.from(String(calls++)),
      ),
  };
}
