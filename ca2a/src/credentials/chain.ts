import { type ErrorCode, TacetError } from '@tacet/shared/errors';
import { nowSeconds, readJsonFile, unwrapList } from '../encoding.ts';
import { type Credential, checkNarrowing, isSignedByIssuer, parseCredential } from './credential.ts';
import type { Revocations } from './revocation.ts';

/** The highest `depth` accepted. The root has depth 0, so this allows nine credentials. */
export const DEFAULT_MAX_DEPTH = 8;

export interface ChainRules {
  /** Keys that may issue the first credential. An empty list trusts nobody; without one the root is not checked. */
  readonly trustedRoots?: readonly string[];
  readonly maxDepth?: number;
  /** Unix seconds. Now by default. */
  readonly atTime?: number;
  readonly revocations?: Pick<Revocations, 'covers'>;
}

/** Parses `{"chain": [...]}` or a bare list, root first. Nothing is verified. */
export function parseChain(document: unknown, code: ErrorCode = 'INVALID_CREDENTIAL'): Credential[] {
  return unwrapList(document, 'chain', code).map((hop, index) => parseCredential(hop, `Hop ${index}`, code));
}

export function readChain(path: string): Credential[] {
  return parseChain(readJsonFile(path, 'INVALID_CREDENTIAL'));
}

export function leafOf(chain: readonly Credential[]): Credential {
  const leaf = chain.at(-1);
  if (!leaf) throw new TacetError('BROKEN_DELEGATION_LINK', 'The delegation chain is empty.');
  return leaf;
}

/**
 * Verifies a chain and returns its last credential. The checks run in the reference's order, since the first fault
 * decides the code.
 *
 * @example
 * const { scope } = verifyChain(parseChain(document), { trustedRoots: [rootKey] });
 */
export function verifyChain(chain: readonly Credential[], rules: ChainRules = {}): Credential {
  const leaf = leafOf(chain);
  if (rules.trustedRoots && !rules.trustedRoots.some((root) => root === chain[0]?.issuer)) {
    throw new TacetError('UNTRUSTED_DELEGATION_ROOT', `The chain's root, ${chain[0]?.issuer}, is not a trusted root.`);
  }
  const fixed = { ...rules, atTime: rules.atTime ?? nowSeconds() };
  const earlier: Credential[] = [];
  for (const credential of chain) {
    verifyHop(credential, earlier, fixed);
    earlier.push(credential);
  }
  return leaf;
}

/** Verifies that `credential` extends `earlier`, which is already verified. */
export function verifyHop(credential: Credential, earlier: readonly Credential[], rules: ChainRules): void {
  const { atTime = nowSeconds(), maxDepth = DEFAULT_MAX_DEPTH } = rules;
  const { not_before = 0, not_after = Infinity, depth } = credential;
  const hop = `Hop ${earlier.length}`;
  const parent = earlier.at(-1);

  if (!isSignedByIssuer(credential)) throw new TacetError('INVALID_CREDENTIAL', `${hop} is not signed by its issuer.`);
  if (atTime < not_before) {
    throw new TacetError('CREDENTIAL_NOT_YET_VALID', `${hop} is valid from Unix time ${not_before}, not at ${atTime}.`);
  }
  if (atTime > not_after) {
    throw new TacetError('CREDENTIAL_EXPIRED', `${hop} was valid until Unix time ${not_after}, not at ${atTime}.`);
  }
  if (earlier.some(({ credential_id }) => credential_id === credential.credential_id)) {
    throw new TacetError('CREDENTIAL_REPLAY', `${hop} repeats the id of an earlier credential.`);
  }
  if (depth > maxDepth) {
    throw new TacetError('DELEGATION_DEPTH_EXCEEDED', `${hop} has depth ${depth}, and the limit is ${maxDepth}.`);
  }
  const fault = linkFault(credential, parent);
  if (fault) throw new TacetError('BROKEN_DELEGATION_LINK', `${hop} ${fault}.`);
  if (parent) checkNarrowing(credential.scope, parent, hop);
  if (rules.revocations?.covers(credential, atTime)) {
    throw new TacetError('CREDENTIAL_REVOKED', `${hop}, or a key that it names, has been revoked.`);
  }
}

function linkFault({ parent_id, issuer, depth }: Credential, parent: Credential | undefined): string | undefined {
  if (!parent) return parent_id === null && depth === 0 ? undefined : 'must have a null parent_id and depth 0';
  if (parent_id !== parent.credential_id) return 'does not name the credential before it as its parent';
  if (issuer !== parent.subject) return 'is not issued by the subject of the credential before it';
  if (depth !== parent.depth + 1) return `must have depth ${parent.depth + 1}`;
  return undefined;
}
