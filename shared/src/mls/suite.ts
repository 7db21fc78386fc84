/**
 * ts-mls's suite 83 (X-Wing, HKDF-SHA512, AES-256-GCM, Ed25519) on the primitives that cells use. Its own providers
 * give the same bytes, but do X-Wing in JavaScript and hash through WebCrypto.
 */
import {
  createHash,
  createHmac,
  createPublicKey,
  generateKeyPairSync,
  randomBytes,
  sign,
  timingSafeEqual,
  verify,
} from 'node:crypto';
import type { CiphersuiteImpl } from 'ts-mls/crypto/ciphersuite.js';
import type { Hpke, PrivateKey, PublicKey } from 'ts-mls/crypto/hpke.js';
import { base64url, concat, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import type { Aead } from '../hpke/aead.ts';
import { KemId, NONCE_BYTES, u16 } from '../hpke/algorithms.ts';
import { type Kem, kemFor, loadKem, SECRET_KEY_BYTES } from '../hpke/kem.ts';
import { opensslCipher } from '../hpke/primitives.ts';

export const SUITE = 'MLS_256_XWING_AES256GCM_SHA512_Ed25519';
export const KEY_BYTES = 32;
export const AES_256_GCM: Aead = { id: 0x0002, cipher: opensslCipher('aes-256-gcm') };
const HKDF_SHA512 = 0x0003;
const HASH_BYTES = 64;
const EMPTY = new Uint8Array(0);

/** An Ed25519 key. ts-mls is handed the signing and never the key. */
export interface Signer {
  /** Base64url. */
  readonly publicKey: string;
  sign(message: Uint8Array): Uint8Array;
}

export function newSigner(): Signer {
  // Encoded as it is made: on Node 20, exporting a fresh key later can deadlock with the collector.
  const { publicKey, privateKey } = generateKeyPairSync('ed25519', {
    publicKeyEncoding: { format: 'der', type: 'spki' },
    privateKeyEncoding: { format: 'der', type: 'pkcs8' },
  });
  const [x, d] = [publicKey, privateKey].map((der) => der.subarray(-32).toString('base64url'));
  const key = { key: { kty: 'OKP', crv: 'Ed25519', x, d }, format: 'jwk' } as const;
  return { publicKey: x as string, sign: (message) => sign(null, message, key) };
}

export function verifySignature(publicKey: Uint8Array, message: Uint8Array, signature: Uint8Array): boolean {
  const key = { kty: 'OKP', crv: 'Ed25519', x: base64url(publicKey) };
  return publicKey.length === 32 && verify(null, message, createPublicKey({ key, format: 'jwk' }), signature);
}

/** Call it before anything else in this folder. */
export const loadSuite = (): Promise<void> => loadKem(KemId.xWing);

export function suiteFor(signer: Signer): CiphersuiteImpl {
  return {
    name: SUITE,
    hash: {
      digest: async (data) => createHash('sha512').update(data).digest(),
      mac: async (key, data) => hmac(key, data),
      verifyMac: async (key, mac, data) => mac.length === HASH_BYTES && timingSafeEqual(hmac(key, data), mac),
    },
    kdf: {
      size: HASH_BYTES,
      extract: async (salt, ikm) => hmac(salt, ikm),
      expand: async (prk, info, length) => expand(prk, info, length),
    },
    signature: {
      sign: async (_, message) => signer.sign(message),
      verify: async (publicKey, message, signature) => verifySignature(publicKey, message, signature),
      keygen: unused,
    },
    rng: { randomBytes },
    hpke: hpkeOn(kemFor(KemId.xWing)),
  };
}

/** For updates and external commits. A group here has neither. */
function unused(): never {
  throw new TacetError('MALFORMED', 'The message uses a part of MLS that a conversation does not have.');
}

function hmac(key: Uint8Array, ...parts: Uint8Array[]): Uint8Array {
  return parts.reduce((mac, part) => mac.update(part), createHmac('sha512', key)).digest();
}

/** RFC 5869 §2.3. No secret here is longer than one block. */
function expand(prk: Uint8Array, info: Uint8Array, length: number): Uint8Array {
  return length > HASH_BYTES ? unused() : hmac(prk, info, Uint8Array.of(1)).subarray(0, length);
}

const HPKE_LABEL = concat([utf8('HPKE-v1HPKE'), u16(KemId.xWing), u16(HKDF_SHA512), u16(AES_256_GCM.id)]);

/** The key and the first nonce in base mode (RFC 9180 §5.1). */
function keySchedule(sharedSecret: Uint8Array, info: Uint8Array): [key: Uint8Array, nonce: Uint8Array] {
  const extract = (salt: Uint8Array, label: string, ikm: Uint8Array): Uint8Array =>
    hmac(salt, HPKE_LABEL, utf8(label), ikm);
  const context = concat([Uint8Array.of(0), extract(EMPTY, 'psk_id_hash', EMPTY), extract(EMPTY, 'info_hash', info)]);
  const secret = extract(sharedSecret, 'secret', EMPTY);
  const derive = (label: string, length: number): Uint8Array =>
    expand(secret, concat([u16(length), HPKE_LABEL, utf8(label), context]), length);
  return [derive('key', KEY_BYTES), derive('base_nonce', NONCE_BYTES)];
}

/** ts-mls never looks inside a key, so each is its own bytes. A private one is then a seed that can be erased. */
function hpkeOn(kem: Kem): Hpke {
  const { cipher } = AES_256_GCM;
  const same = async <To>(key: unknown): Promise<To> => key as To;
  const bytesOf = (key: PublicKey | PrivateKey): Uint8Array => key as unknown as Uint8Array;
  return {
    keyLength: KEY_BYTES,
    nonceLength: NONCE_BYTES,
    importPrivateKey: same,
    importPublicKey: same,
    exportPrivateKey: same,
    exportPublicKey: same,
    async generateKeyPair(): ReturnType<Hpke['generateKeyPair']> {
      const seed = randomBytes(SECRET_KEY_BYTES);
      return { privateKey: await same(seed), publicKey: await same(kem.importSecretKey(seed).publicKey) };
    },
    async seal(publicKey, plaintext, info, aad): ReturnType<Hpke['seal']> {
      const { enc, sharedSecret } = kem.importPublicKey(bytesOf(publicKey)).encap();
      return { enc, ct: concat(cipher.seal(...keySchedule(sharedSecret, info), plaintext, aad)) };
    },
    open: async (privateKey, enc, sealed, info, aad) =>
      cipher.open(...keySchedule(kem.importSecretKey(bytesOf(privateKey)).decap(enc), info), sealed, aad),
    encryptAead: async (key, nonce, aad, plaintext) => concat(cipher.seal(key, nonce, plaintext, aad)),
    decryptAead: async (key, nonce, aad, sealed) => cipher.open(key, nonce, sealed, aad),
    deriveKeyPair: unused,
    exportSecret: unused,
    importSecret: unused,
  };
}
