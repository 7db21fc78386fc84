/**
 * The Node back end: HPKE in base mode (RFC 9180), synchronous, with HKDF-SHA256.
 * Whatever depends only on the suite and `info` is worked out once, in `KeySchedule`.
 */
import { concat } from '../bytes/index.ts';
import { AeadSequence, aeadFor } from './aead.ts';
import type { CryptoBackend } from './backend.ts';
import { expand, extract } from './hkdf.ts';

export { AeadId, KemId } from './algorithms.ts';
export { type KeyPair, kemFor, loadKem, type PublicKey, type RandomBytes, SECRET_KEY_BYTES } from './kem.ts';
export { KeySchedule } from './key-schedule.ts';
export { aeadFor, expand, extract };

export const nodeCrypto: CryptoBackend<Uint8Array> = {
  hkdf(salt, secret): ReturnType<CryptoBackend<Uint8Array>['hkdf']> {
    const prk = extract(salt, secret);
    return (info, length) => expand(prk, length, info);
  },
  messages: (aeadId, key, baseNonce) => new AeadSequence(aeadFor(aeadId), key, baseNonce),
  concat,
};
