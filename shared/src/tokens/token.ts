import { TacetError } from '../errors/index.ts';
import { NK } from './blind-rsa.ts';

/** Blind RSA with 2048-bit keys (RFC 9578 §8.2.2). */
export const TOKEN_TYPE = 0x0002;
export const NONCE_LENGTH = 32;
const INPUT_LENGTH = 98;
const TOKEN_LENGTH = INPUT_LENGTH + NK;

/** RFC 9577 §2.2.1. */
export interface Token {
  readonly nonce: Uint8Array;
  readonly challengeDigest: Uint8Array;
  readonly tokenKeyId: Uint8Array;
  /** What the authenticator signs: the type and the three fields above. */
  readonly input: Uint8Array;
  readonly authenticator: Uint8Array;
}

export function encodeTokenInput(nonce: Uint8Array, challengeDigest: Uint8Array, tokenKeyId: Uint8Array): Uint8Array {
  return Uint8Array.of(0, TOKEN_TYPE, ...nonce, ...challengeDigest, ...tokenKeyId);
}

export function decodeToken(bytes: Uint8Array): Token {
  if (bytes.length !== TOKEN_LENGTH || bytes[0] !== 0 || bytes[1] !== TOKEN_TYPE) {
    throw new TacetError('TOKEN_INVALID', 'This is not a Privacy Pass token of type 2. Draw one from this gateway.');
  }
  return {
    nonce: bytes.subarray(2, 34),
    challengeDigest: bytes.subarray(34, 66),
    tokenKeyId: bytes.subarray(66, INPUT_LENGTH),
    input: bytes.subarray(0, INPUT_LENGTH),
    authenticator: bytes.subarray(INPUT_LENGTH),
  };
}
