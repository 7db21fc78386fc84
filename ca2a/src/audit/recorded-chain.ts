import { TacetError } from '@tacet/shared/errors';
import { type ChainRules, type Credential, verifyChain } from '../credentials/index.ts';

/** Verifies the chain behind the record `name` as of its date, unless the rules give a time. Returns its last hop. */
export function verifyRecordedChain(
  chain: readonly Credential[],
  name: string,
  iat: number,
  rules: ChainRules,
): Credential {
  const { atTime, revocations } = rules;
  // Dates are whole seconds, so a call in the second of a revocation may well have come first.
  const revokedAt = atTime ?? iat - 1;
  try {
    return verifyChain(chain, {
      ...rules,
      atTime: atTime ?? iat,
      revocations: revocations && { covers: (credential) => revocations.covers(credential, revokedAt) },
    });
  } catch (fault) {
    throw fault instanceof TacetError ? TacetError.passOn(fault.code, `${name}: ${fault.message}`) : fault;
  }
}
