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

/** What a gateway stores, so that a copy of its store opens no task. */
export function claimHash(claim: string): string {
  return createHash('sha256').update('tacet claim').update(claim, 'base64url').digest('base64url');
}
