import { randomUUID } from 'node:crypto';
import { type ErrorCode, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { jcsOfMembers, MAX_UNIX_SECONDS, parseAs, quote, sha256Hex, sortScope } from '../encoding.ts';
import { hasSmallOrder, publicKeySchema, type SigningKey, verifyRecurring } from './keys.ts';

/** A string that can be signed: UTF-8 has no form for half a surrogate pair. */
export const text = z.string().regex(/^\P{Cs}*$/u, 'holds a lone surrogate');
export const signatureSchema = z.string().regex(/^[0-9a-f]{128}$/, 'expected 128 lower-case hex digits');

const credentialSchema = z
  .strictObject({
    credential_id: text.min(1),
    issuer: publicKeySchema,
    subject: publicKeySchema,
    scope: z
      .array(text.min(1))
      .min(1)
      .refine((scope) => new Set(scope).size === scope.length, 'names a capability twice')
      .transform(sortScope),
    depth: z.int().min(0),
    parent_id: text.min(1).nullable(),
    not_before: z.int().min(0).optional(),
    not_after: z.int().min(0).optional(),
    signature: signatureSchema,
  })
  .refine(({ not_before = 0, not_after = Infinity }) => not_before <= not_after, 'not_before is later than not_after');

/** `issuer` grants `scope` to `subject`. Members have their wire names, and `scope` is sorted. */
export type Credential = z.output<typeof credentialSchema>;

export function parseCredential(
  value: unknown,
  what = 'The credential',
  code: ErrorCode = 'INVALID_CREDENTIAL',
): Credential {
  return parseAs(credentialSchema, value, code, what);
}

const encode = jcsOfMembers(Object.keys(credentialSchema.shape));

export function signedBytes(credential: Credential): Uint8Array {
  return encode({ ...credential, scope: sortScope(credential.scope), signature: undefined });
}

/** Names a chain, with its signatures. */
export function chainHash(chain: readonly Credential[]): string {
  return sha256Hex(encode(chain));
}

export function isSignedByIssuer(credential: Credential): boolean {
  return verifyRecurring(credential.issuer, signedBytes(credential), Buffer.from(credential.signature, 'hex'));
}

/** Refuses a scope that holds anything its parent's does not. */
export function checkNarrowing(scope: readonly string[], parent: Credential, what: string): void {
  const held = new Set(parent.scope);
  const added = scope.find((capability) => !held.has(capability));
  if (added === undefined) return;
  throw new TacetError('SCOPE_ESCALATION', `${what} grants ${quote(added)}, which its parent does not hold.`);
}

interface Grant {
  /** The public key that receives the authority. */
  readonly subject: string;
  readonly scope: readonly string[];
  /** The credential that the issuer holds. None for a root. */
  readonly parent?: Credential;
  /** Random by default. */
  readonly id?: string;
  /** Unix seconds, both inclusive. */
  readonly notBefore?: number;
  readonly notAfter?: number;
}

/**
 * Signs a credential, and refuses one that no verifier would accept.
 *
 * @example
 * const first = issueCredential(root, { subject: agent.publicKey, scope: ['read', 'write'] });
 * const second = issueCredential(agent, { parent: first, subject: other.publicKey, scope: ['read'] });
 */
export function issueCredential(issuer: SigningKey, grant: Grant): Credential {
  const { parent, notBefore, notAfter } = grant;
  if (Math.max(notBefore ?? 0, notAfter ?? 0) > MAX_UNIX_SECONDS) {
    throw new TacetError('INVALID_CREDENTIAL', 'notBefore and notAfter are Unix times in seconds, not milliseconds.');
  }
  const draft = parseCredential({
    credential_id: grant.id ?? randomUUID(),
    issuer: issuer.publicKey,
    subject: grant.subject,
    scope: sortScope(grant.scope),
    depth: parent ? parent.depth + 1 : 0,
    parent_id: parent?.credential_id ?? null,
    ...(notBefore !== undefined && { not_before: notBefore }),
    ...(notAfter !== undefined && { not_after: notAfter }),
    signature: '0'.repeat(128),
  });
  if (hasSmallOrder(draft.subject)) {
    throw new TacetError('INVALID_CREDENTIAL', 'The subject is a small-order key, for which anyone could sign.');
  }
  if (parent) {
    if (parent.subject !== issuer.publicKey) {
      throw new TacetError('BROKEN_DELEGATION_LINK', `Only the key ${parent.subject} can extend this chain.`);
    }
    checkNarrowing(draft.scope, parent, 'The new credential');
  }
  return { ...draft, signature: issuer.signHex(signedBytes(draft)) };
}
