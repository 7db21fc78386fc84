import { utf8 } from '../bytes/index.ts';

/** A JWT is too long for a first frame. It goes in the draw's `Authorization` header, and this stands in for it. */
export const JWT_CREDENTIAL = 'jwt';

/** A signed JWT in compact form (RFC 7515 §7.1). No secret of a gateway's has a dot. */
export const isJwt = (account: string): boolean => /^[\w-]+\.[\w-]+\.[\w-]*$/.test(account);

/** What the first frame of a draw shows for an account's secret or JWT. */
export const drawCredential = (account: string): Uint8Array => utf8(isJwt(account) ? JWT_CREDENTIAL : account);

/** The token in an `Authorization` value, or nothing. */
export const bearerIn = (header = ''): string => /^Bearer +(\S+)$/i.exec(header)?.[1] ?? '';

export const MAX_JWT_BYTES = 16 * 1024;
