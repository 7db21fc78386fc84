import { utf8 } from '../bytes/index.ts';

/** A JWT is too long for a first frame. It goes in the draw's `Authorization` header, and this stands in for it. */
const JWT_CREDENTIAL = 'jwt';

/**
 * Anyone can begin a draw with a JWT, so such draws share their places. The answer to a true one has a ticket in this
 * header, which gives the subject's later draws places of their own. It opens nothing: they still show a JWT.
 */
export const TICKET_HEADER = 'tacet-ticket';
export const TICKET = /^[\w.-]{1,100}$/;

/** A signed JWT in compact form (RFC 7515 §7.1). No secret of a gateway's has a dot. */
export const isJwt = (account: string): boolean => /^[\w-]+\.[\w-]+\.[\w-]*$/.test(account);

/** What the first frame of a draw shows for an account's secret or JWT. */
export function drawCredential(account: string, ticket?: string): Uint8Array {
  if (!isJwt(account)) return utf8(account);
  return utf8(ticket ? `${JWT_CREDENTIAL} ${ticket}` : JWT_CREDENTIAL);
}

/** Nothing, unless this credential stands in for a JWT. */
export function readJwtCredential(credential: Uint8Array): { readonly ticket: string | undefined } | undefined {
  const text = String.fromCharCode(...credential.subarray(0, 128));
  if (text === JWT_CREDENTIAL) return { ticket: undefined };
  return text.startsWith(`${JWT_CREDENTIAL} `) ? { ticket: text.slice(JWT_CREDENTIAL.length + 1) } : undefined;
}

/** The token in an `Authorization` value, or nothing. */
export const bearerIn = (header = ''): string => /^Bearer +(\S+)$/i.exec(header)?.[1] ?? '';

export const MAX_JWT_BYTES = 16 * 1024;
