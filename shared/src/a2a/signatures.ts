import type { KeyObject } from 'node:crypto';
import type { AgentCard } from '@a2a-js/sdk';
import type { FlattenedJWSInput, JWK } from 'jose';
import type { JsonObject } from './json.ts';
import { objectsIn } from './walk.ts';

const MAX_SIGNATURES = 16;

/** Signers differ on what they cover (A2A §8.4): the card as it is written, or what the JavaScript SDK reads of it. */
export type Coverage = 'written' | 'defined';

/**
 * What a signature by one of `keys` covers, or nothing if the card has none.
 * A signature's own `jku` or `jwk` is never used: the one would be a fetch outside the binding, the other no check.
 */
export async function signedCoverage(
  card: JsonObject,
  keys: readonly (KeyObject | JWK)[],
): Promise<Coverage | undefined> {
  const [{ canonicalizeAgentCard }, { default: canonicalize }, { flattenedVerify }] = await Promise.all([
    import('@a2a-js/sdk'),
    import('canonicalize'),
    import('jose'),
  ]);
  const { signatures, ...written } = JSON.parse(JSON.stringify(card));
  const payloads = [
    ['written', canonicalize(written)],
    ['defined', canonicalizeAgentCard(written as AgentCard)],
  ] as const;
  for (const [coverage, text = ''] of payloads) {
    const payload = Buffer.from(text).toString('base64url');
    for (const signature of objectsIn(signatures).slice(0, MAX_SIGNATURES)) {
      const jws = { ...signature, header: signature.header ?? undefined, payload } as FlattenedJWSInput;
      const results = await Promise.allSettled(keys.map((key) => flattenedVerify(jws, key)));
      if (results.some(({ status }) => status === 'fulfilled')) return coverage;
    }
  }
  return undefined;
}
