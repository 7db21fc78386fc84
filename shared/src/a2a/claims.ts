import { createHash, randomBytes } from 'node:crypto';
import { TacetError } from '../errors/index.ts';

/** Holds the secrets of the conversations whose ids a request names. New ids are bound to the first. */
export const CLAIM_HEADER = 'tacet-claim';
export const MAX_CLAIMS = 256;

/** 16 bytes in base64url, whose last character has four spare bits that must be zero. */
const CLAIM = /^[\w-]{21}[AQgw]$/;

export function newClaim(): string {
  return randomBytes(16).toString('base64url');
}

export function formatClaims(claims: readonly string[]): string {
  return [...new Set(claims)].join(',');
}

export function parseClaims(header: string | undefined): string[] {
  const claims = header ? header.split(',').map((claim) => claim.trim()) : [];
  if (claims.length > MAX_CLAIMS || !claims.every((claim) => CLAIM.test(claim))) {
    throw new TacetError(
      'INVALID_CLAIM',
      `The ${CLAIM_HEADER} header must list at most ${MAX_CLAIMS} secrets of 16 bytes each, in base64url.`,
    );
  }
  return claims;
}

/** Goes with a send into a context that the caller named, and holds the `contextDigest` of that name. */
export const CONTEXT_HEADER = 'tacet-context';

/** Lets a gateway tell that a caller names a context which this agent gave to someone else, and learn no other name. */
export function contextDigest(gatewayKey: string, agent: string, id: string): string {
  const input = JSON.stringify(['tacet context', gatewayKey, agent, id]);
  return createHash('sha256').update(input).digest().toString('base64url', 0, 16);
}

/**
 * Whether an id was picked at random, as far as its looks tell: it holds a UUID of version 4 or 7, or a long jumble of
 * digits and letters such as a ULID. The digest of any other could be found by guessing, plain hex being a hash as often as not.
 */
export function looksRandom(id: string): boolean {
  if (/(?<![\da-f])[\da-f]{8}-?[\da-f]{4}-?[47][\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}(?![\da-f])/i.test(id))
    return true;
  const isJumble = (run: string): boolean =>
    /[G-Z]/.test(run) && /\d\D+\d/.test(run) && (run.match(/\d+|[a-z]+|[A-Z]+/g) ?? []).length >= 8;
  return (id.match(/[\da-z]{20,128}/gi) ?? []).some(isJumble);
}

/** What a gateway stores, so that a copy of its store opens no task. */
export function claimHash(claim: string): string {
  return createHash('sha256').update('tacet claim').update(claim, 'base64url').digest('base64url');
}
