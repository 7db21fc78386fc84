/**
 * Privacy Pass with publicly verifiable tokens (type 2): blind RSA, the token and issuance formats, the
 * `PrivateToken` headers, and the rules by which a gateway and its clients agree on challenges and scopes.
 * An issuer cannot tell which of the requests that it signed became a given token.
 */
export * from './account.ts';
export * from './blind-rsa.ts';
export * from './challenge.ts';
export * from './headers.ts';
export * from './issuance.ts';
export * from './token.ts';
export * from './token-key.ts';
export * from './voucher.ts';
