/** Encapsulation (RFC 9458 §4), over either back end. */
import { concat, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { aeadKeyBytes, KdfId, kemSizes, NONCE_BYTES, TAG_BYTES, u16 } from '../hpke/algorithms.ts';
import type { Context, CryptoBackend, Messages } from '../hpke/backend.ts';
import { checkKeyId, type KeyConfig } from './key-config.ts';

export const HEADER_BYTES = 7;

/** How much longer an encapsulated request is than its plaintext: the header, `enc` and a tag. */
export function requestOverhead(kemId: number): number {
  return HEADER_BYTES + kemSizes(kemId).encBytes + TAG_BYTES;
}

/** How much longer an encapsulated response is than its plaintext: the response nonce and a tag. */
export function responseOverhead(aeadId: number): number {
  return Math.max(NONCE_BYTES, aeadKeyBytes(aeadId)) + TAG_BYTES;
}

export interface Labels {
  readonly request: Uint8Array;
  readonly response: Uint8Array;
}

export const PLAIN: Labels = { request: utf8('message/bhttp request'), response: utf8('message/bhttp response') };
export const CHUNKED: Labels = {
  request: utf8('message/bhttp chunked request'),
  response: utf8('message/bhttp chunked response'),
};
const KEY_INFO = utf8('key');
const NONCE_INFO = utf8('nonce');

/** An encapsulated request, and the only way to read its answer. */
export interface SealedRequest<Bytes = Uint8Array> {
  readonly bytes: Bytes;
  /** Opens the response (§4.4). Throws on a second call. */
  open(response: Uint8Array): Bytes;
}

/** What all exchanges with one key, AEAD and media type have in common. */
export class Encapsulation<Bytes> {
  readonly backend: CryptoBackend<Bytes>;
  readonly aeadId: number;
  /** §4.1. */
  readonly header: Uint8Array;
  /** HPKE's `info` (§4.3). */
  readonly info: Uint8Array;
  /** Also the length of the exported secret (§4.4). */
  readonly responseNonceBytes: number;
  readonly #responseLabel: Uint8Array;

  constructor(backend: CryptoBackend<Bytes>, { keyId, kemId }: KeyConfig, aeadId: number, labels: Labels) {
    this.backend = backend;
    this.aeadId = aeadId;
    this.header = concat([Uint8Array.of(checkKeyId(keyId)), u16(kemId), u16(KdfId.hkdfSha256), u16(aeadId)]);
    this.info = concat([labels.request, Uint8Array.of(0), this.header]);
    this.responseNonceBytes = responseOverhead(aeadId) - TAG_BYTES;
    this.#responseLabel = labels.response;
  }

  /** §4.3, under a new context. */
  sealRequest(context: Context<Bytes, 'seal'>, plaintext: Uint8Array): SealedRequest<Bytes> {
    return {
      bytes: this.backend.concat([this.header, context.enc, ...context.messages.seal(plaintext)]),
      open: once((response) => {
        if (response.length < responseOverhead(this.aeadId)) throw cutShort();
        const size = this.responseNonceBytes;
        return this.response(context, response.subarray(0, size)).open(response.subarray(size));
      }),
    };
  }

  /** The response's key and nonce (§4.4). */
  response(context: Omit<Context<Bytes, never>, 'messages'>, responseNonce: Uint8Array): Messages<Bytes> {
    const { backend, aeadId } = this;
    const secret = context.export(this.#responseLabel, this.responseNonceBytes);
    const expand = backend.hkdf(concat([context.enc, responseNonce]), secret);
    return backend.messages(aeadId, expand(KEY_INFO, aeadKeyBytes(aeadId)), expand(NONCE_INFO, NONCE_BYTES));
  }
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
