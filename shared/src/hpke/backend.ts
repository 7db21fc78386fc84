/**
 * The cryptography that OHTTP needs. `Bytes` is `Uint8Array` in the Node back end and a promise of one in the WebCrypto
 * back end. OHTTP hands such values on and never looks inside them, so one implementation serves both.
 */
import { TacetError } from '../errors/index.ts';

export interface CryptoBackend<Bytes> {
  /** HKDF-SHA256: extracts now, and returns the function that expands. */
  hkdf(salt: Uint8Array, secret: Bytes): (info: Uint8Array, length: number) => Bytes;
  messages(aeadId: number, key: Bytes, baseNonce: Bytes): Messages<Bytes>;
  concat(parts: readonly (Uint8Array | Bytes)[]): Bytes;
}

/** Messages under one key, each with the next nonce (RFC 9180 §5.2). */
export interface Messages<Bytes> {
  /** The sealed message in parts, so that the caller frames it with one copy. */
  seal(plaintext: Uint8Array, aad?: Uint8Array): Bytes[];
  open(sealed: Uint8Array, aad?: Uint8Array): Bytes;
}

/** An HPKE context (§5.1) that only seals, or only opens. */
export interface Context<Bytes, Use extends keyof Messages<Bytes>> {
  readonly enc: Uint8Array;
  readonly messages: Pick<Messages<Bytes>, Use>;
  /** §5.3. */
  export(exporterContext: Uint8Array, length: number): Bytes;
}

export function undecryptable(cause?: unknown): TacetError {
  const message = 'The message does not decrypt: it was altered, cut short or sealed to another key.';
  return new TacetError('OHTTP_DECRYPT', message, { cause });
}

export function unusableKey(cause: unknown): TacetError {
  return new TacetError('OHTTP_KEY', 'The public key is not a usable point. Fetch the keys again.', { cause });
}
