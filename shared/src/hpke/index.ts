/**
 * HPKE in base mode (RFC 9180) on `node:crypto`, synchronous, with HKDF-SHA256.
 * Whatever depends only on the suite and `info` is worked out once, in `KeySchedule`.
 */
export { type Aead, AeadSequence, aeadFor } from './aead.ts';
export { expand, extract } from './hkdf.ts';
export { AeadId, KdfId, KemId, TAG_BYTES } from './ids.ts';
export { type Kem, type KeyPair, kemFor, type PublicKey } from './kem.ts';
export { KeySchedule, type RecipientContext, type SenderContext } from './key-schedule.ts';
