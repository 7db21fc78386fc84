/** The `PrivateToken` authentication scheme (RFC 9577 §2.1.2 and §2.2.2). */
import { TacetError } from '../errors/index.ts';

export interface ChallengeHeader {
  /** An encoded `TokenChallenge`. */
  readonly challenge: Uint8Array;
  readonly tokenKey?: Uint8Array;
  /** In seconds. */
  readonly maxAge?: number;
}

/** Privacy Pass keeps the padding that Node's base64url leaves out. */
export function paddedBase64url(bytes: Uint8Array): string {
  return Buffer.from(bytes).toString('base64').replaceAll('+', '-').replaceAll('/', '_');
}

export function formatChallenges(challenges: readonly ChallengeHeader[]): string {
  return challenges
    .flatMap(({ challenge, tokenKey, maxAge }) => [
      `PrivateToken challenge="${paddedBase64url(challenge)}"`,
      ...(tokenKey ? [`token-key="${paddedBase64url(tokenKey)}"`] : []),
      ...(maxAge === undefined ? [] : [`max-age="${maxAge}"`]),
    ])
    .join(', ');
}

export function formatAuthorization(token: Uint8Array): string {
  return `PrivateToken token="${paddedBase64url(token)}"`;
}

/** The token in a `Proxy-Authorization` value. Empty if there is no value or it is of another scheme. */
export function credentialFromHeader(value: string | undefined): Uint8Array {
  const [parameters, ...others] = privateTokenParameters(value ?? '');
  if (!parameters) return new Uint8Array();
  const token = bytesOf(parameters.get('token'));
  if (token && others.length === 0) return token;
  throw new TacetError('TOKEN_INVALID', 'Send one token, as Proxy-Authorization: PrivateToken token="BASE64URL".');
}

function bytesOf(text: string | undefined): Uint8Array | undefined {
  return text !== undefined && /^[\w-]+={0,2}$/.test(text) ? Buffer.from(text, 'base64url') : undefined;
}

/**
 * One item of RFC 9110 §11: a parameter, with a quoted or bare value, or else a scheme or token68.
 * A bare value may end in `=`, as RFC 9577 allows.
 */
const ITEM = /[ \t,]*([^\s,="]+)(?:[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*)))?/gy;

function privateTokenParameters(value: string): Map<string, string>[] {
  const found: Map<string, string>[] = [];
  let current: Map<string, string> | undefined;
  for (const [, name = '', quoted, bare] of value.matchAll(ITEM)) {
    const text = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (text !== undefined) {
      current?.set(name.toLowerCase(), text);
    } else {
      current = name.toLowerCase() === 'privatetoken' ? new Map() : undefined;
      if (current) found.push(current);
    }
  }
  return found;
}
