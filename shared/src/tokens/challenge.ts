import { createHash } from 'node:crypto';
import { concat, utf8 } from '../bytes/index.ts';
import type { Operation } from '../call/index.ts';
import type { KeyPeriod } from '../directory/index.ts';
import { u16 } from '../hpke/algorithms.ts';
import { TOKEN_TYPE } from './token.ts';

/** A gateway has no host name that its clients know, so as an issuer it goes by this reserved one. */
export const GATEWAY_ISSUER = 'tacet.invalid';

/** RFC 9577 §2.1.1. */
export interface TokenChallenge {
  readonly issuerName: string;
  /** Empty, or 32 bytes. */
  readonly redemptionContext: Uint8Array;
  readonly originInfo: string;
}

export type PeriodName = Pick<KeyPeriod, 'start' | 'end' | 'generation'>;

export function encodeChallenge({ issuerName, redemptionContext, originInfo }: TokenChallenge): Uint8Array {
  const [issuer, origins] = [utf8(issuerName), utf8(originInfo)];
  return concat([
    u16(TOKEN_TYPE),
    u16(issuer.length),
    issuer,
    Uint8Array.of(redemptionContext.length),
    redemptionContext,
    u16(origins.length),
    origins,
  ]);
}

export function digestChallenge(challenge: Uint8Array): Uint8Array {
  return createHash('sha256').update(challenge).digest();
}

/**
 * The one challenge that a gateway accepts for an issuer in a key period. A token shows its challenge, so clients
 * work it out from public facts and never take the gateway's word. Naming the period makes a token expire with it
 * even under an outside key that lives on, and naming the gateway keeps the token from working at another.
 */
export function periodChallenge(gatewayKey: string, period: PeriodName, issuerName: string): Uint8Array {
  const redemptionContext = createHash('sha256')
    .update('tacet token context')
    .update(Buffer.from(gatewayKey, 'base64url'))
    .update(`${period.start} ${period.end} ${period.generation}`)
    .digest();
  return encodeChallenge({ issuerName, redemptionContext, originInfo: '' });
}

/** The scope that covers the whole gateway. */
export const ALL = 'all';
export const SCOPE_NAME = /^[a-z0-9][a-z0-9:._-]{0,63}$/;

/** What the tokens under one key are good for. A missing list sets no limit. */
export interface Scope {
  readonly agents?: readonly string[] | undefined;
  readonly operations?: readonly string[] | undefined;
}

export function covers(scope: Scope, agent: string, operation: Operation): boolean {
  if (operation === 'GetAgentCard' || operation === 'ListAgents' || operation === 'GetKeyPackage') return true;
  if (scope.agents && !scope.agents.includes(agent)) return false;
  // No scope can list it, and an operator must not be able to keep a caller from its record's proof.
  return operation === 'GetRecordProof' || (scope.operations?.includes(operation) ?? true);
}

/** Sorts wider scopes first, in the same order for everyone: the wider the scope, the larger the crowd. */
export function widestFirst(a: Scope & { scope: string }, b: Scope & { scope: string }): number {
  const size = (list: readonly string[] | undefined): number => list?.length ?? Number.MAX_SAFE_INTEGER;
  return (
    Number(b.scope === ALL) - Number(a.scope === ALL) ||
    size(b.agents) - size(a.agents) ||
    size(b.operations) - size(a.operations) ||
    Number(a.scope > b.scope) - Number(a.scope < b.scope)
  );
}
