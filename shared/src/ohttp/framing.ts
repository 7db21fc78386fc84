/** The layout and labels of encapsulated messages (RFC 9458 §4), without the cryptography. Runs in browsers too. */
import { concat, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { AeadId, KdfId, TAG_BYTES, u16 } from '../hpke/ids.ts';
import { checkKeyId, type KeyConfig, PUBLIC_KEY_BYTES } from './key-config.ts';

export const HEADER_BYTES = 7;
/** The header and `enc`. */
export const REQUEST_PREFIX_BYTES = HEADER_BYTES + PUBLIC_KEY_BYTES;
/** How much longer an encapsulated request is than its plaintext. */
export const REQUEST_OVERHEAD = REQUEST_PREFIX_BYTES + TAG_BYTES;

export interface Labels {
  readonly request: Uint8Array;
  readonly response: Uint8Array;
}

export const PLAIN: Labels = { request: utf8('message/bhttp request'), response: utf8('message/bhttp response') };
export const CHUNKED: Labels = {
  request: utf8('message/bhttp chunked request'),
  response: utf8('message/bhttp chunked response'),
};
export const KEY_INFO = utf8('key');
export const NONCE_INFO = utf8('nonce');

/** §4.1. */
export function requestHeader({ keyId, kemId }: KeyConfig, aeadId: number): Uint8Array {
  return concat([Uint8Array.of(checkKeyId(keyId)), u16(kemId), u16(KdfId.hkdfSha256), u16(aeadId)]);
}

/** §4.3. */
export function requestInfo(labels: Labels, header: Uint8Array): Uint8Array {
  return concat([labels.request, Uint8Array.of(0), header]);
}

/** max(Nn, Nk): the length of the response nonce and of the exported secret (§4.4). */
export function responseNonceBytes(aeadId: number): number {
  return aeadId === AeadId.aes128Gcm ? 16 : 32;
}

/** How much longer an encapsulated response is than its plaintext. */
export function responseOverhead(aeadId: number): number {
  return responseNonceBytes(aeadId) + TAG_BYTES;
}

/** Splits an encapsulated response (§4.2). */
export function splitResponse(response: Uint8Array, aeadId: number): [nonce: Uint8Array, sealed: Uint8Array] {
  if (response.length < responseOverhead(aeadId)) throw cutShort();
  const size = responseNonceBytes(aeadId);
  return [response.subarray(0, size), response.subarray(size)];
}

export function cutShort(): TacetError {
  return new TacetError('MALFORMED', 'The encapsulated message is cut short.');
}

/** Wraps a step that an exchange takes only once. */
export function once<Args extends unknown[], Result>(step: (...args: Args) => Result): (...args: Args) => Result {
  let taken = false;
  return (...args) => {
    if (taken) throw new TacetError('MISUSE', 'An OHTTP request has one response. Start a new exchange.');
    taken = true;
    return step(...args);
  };
}
