/**
 * X25519 and the AEADs, on raw bytes. libsodium does them where it can: `node:crypto` makes a native object for every
 * key and message, and collecting those costs more than the cryptography and stops the thread for milliseconds.
 */
import {
  createCipheriv,
  createDecipheriv,
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  type JsonWebKey,
  type KeyObject,
  randomFillSync,
} from 'node:crypto';
import { createRequire } from 'node:module';
import { base64url, concat } from '../bytes/index.ts';
import { NONCE_BYTES, TAG_BYTES } from './algorithms.ts';

export const X25519_BYTES = 32;

/** A secret key, ready for use. */
export interface X25519Key {
  readonly publicKey: Uint8Array;
  /** Throws if the result is zero (RFC 9180 §7.1.4). The next agreement may overwrite the result. */
  agree(publicKey: Uint8Array): Uint8Array;
}

export interface AeadCipher {
  /** The ciphertext and its tag, in one part or two. */
  seal(key: Uint8Array, nonce: Uint8Array, plaintext: Uint8Array, aad?: Uint8Array): Uint8Array[];
  /** Throws unless the tag is right. */
  open(key: Uint8Array, nonce: Uint8Array, sealed: Uint8Array, aad?: Uint8Array): Uint8Array;
}

export interface Primitives {
  x25519(secretKey: Uint8Array): X25519Key;
  newX25519(): X25519Key;
  readonly aes128Gcm: AeadCipher;
  readonly chaCha20Poly1305: AeadCipher;
}

export function opensslCipher(name: 'aes-128-gcm' | 'aes-256-gcm' | 'chacha20-poly1305'): AeadCipher {
  // Node types the ciphers apart, though they are called alike.
  const algorithm = name as 'aes-128-gcm';
  const options = { authTagLength: TAG_BYTES };
  return {
    seal(key, nonce, plaintext, aad): Uint8Array[] {
      const cipher = createCipheriv(algorithm, key, nonce, options);
      if (aad) cipher.setAAD(aad);
      const ciphertext = cipher.update(plaintext);
      cipher.final();
      return [ciphertext, cipher.getAuthTag()];
    },
    open(key, nonce, sealed, aad): Uint8Array {
      const decipher = createDecipheriv(algorithm, key, nonce, options);
      decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
      if (aad) decipher.setAAD(aad);
      const plaintext = decipher.update(sealed.subarray(0, -TAG_BYTES));
      decipher.final();
      return new Uint8Array(plaintext.buffer, plaintext.byteOffset, plaintext.length);
    },
  };
}

/** RFC 8410 §7. */
const X25519_PKCS8_PREFIX = Buffer.from('302e020100300506032b656e04220420', 'hex');

/** Node's typings lack the form that encodes only the public half. */
const generateWithJwk = generateKeyPairSync as unknown as (
  type: 'x25519',
  options: { publicKeyEncoding: { format: 'jwk' } },
) => { publicKey: JsonWebKey; privateKey: KeyObject };

function opensslKey(privateKey: KeyObject, { x = '' }: JsonWebKey): X25519Key {
  return {
    publicKey: Uint8Array.from(Buffer.from(x, 'base64url')),
    agree(peer): Uint8Array {
      // Node imports a JWK ten times as fast as DER.
      const key = { kty: 'OKP', crv: 'X25519', x: base64url(peer) };
      return diffieHellman({ privateKey, publicKey: createPublicKey({ key, format: 'jwk' }) });
    },
  };
}

export const openssl: Primitives = {
  x25519(secretKey): X25519Key {
    // Not a JWK: that needs the public key, and Node would decode the secret into its shared pool.
    const key = Buffer.from(concat([X25519_PKCS8_PREFIX, secretKey]).buffer);
    const privateKey = createPrivateKey({ key, format: 'der', type: 'pkcs8' });
    return opensslKey(privateKey, createPublicKey(privateKey).export({ format: 'jwk' }));
  },
  newX25519(): X25519Key {
    const { privateKey, publicKey } = generateWithJwk('x25519', { publicKeyEncoding: { format: 'jwk' } });
    return opensslKey(privateKey, publicKey);
  },
  aes128Gcm: opensslCipher('aes-128-gcm'),
  chaCha20Poly1305: opensslCipher('chacha20-poly1305'),
};

type Bytes = Uint8Array;

/** What is used of sodium-native. Each function writes to its first argument, and throws on failure. */
interface Sodium {
  crypto_scalarmult_base(point: Bytes, scalar: Bytes): void;
  crypto_scalarmult(product: Bytes, scalar: Bytes, point: Bytes): void;
  crypto_aead_chacha20poly1305_ietf_encrypt(c: Bytes, m: Bytes, ad: Bytes | null, _: null, n: Bytes, k: Bytes): void;
  crypto_aead_chacha20poly1305_ietf_decrypt(m: Bytes, _: null, c: Bytes, ad: Bytes | null, n: Bytes, k: Bytes): void;
}

/** V8 gives a short array memory of its own when native code first sees it, so such arguments are copied into one that has some. */
function argument(length: number): (bytes: Uint8Array) => Uint8Array {
  const held = new Uint8Array(length);
  return (bytes) => {
    if (bytes.length !== length) throw new RangeError(`Expected ${length} bytes.`);
    held.set(bytes);
    return held;
  };
}

function onSodium(sodium: Sodium): Primitives {
  const [scalar, point] = [argument(X25519_BYTES), argument(X25519_BYTES)];
  const [keyOf, nonceOf] = [argument(32), argument(NONCE_BYTES)];
  const product = new Uint8Array(X25519_BYTES);
  const picked = new Uint8Array(X25519_BYTES);
  const x25519 = (secretKey: Uint8Array): X25519Key => {
    const secret = new Uint8Array(secretKey);
    sodium.crypto_scalarmult_base(product, scalar(secret));
    return {
      publicKey: product.slice(),
      agree(peer): Uint8Array {
        sodium.crypto_scalarmult(product, scalar(secret), point(peer));
        return product;
      },
    };
  };
  return {
    x25519,
    newX25519: () => x25519(randomFillSync(picked)),
    // sodium-native has no AES.
    aes128Gcm: openssl.aes128Gcm,
    chaCha20Poly1305: {
      seal(key, nonce, plaintext, aad): Uint8Array[] {
        const sealed = Buffer.allocUnsafe(plaintext.length + TAG_BYTES);
        sodium.crypto_aead_chacha20poly1305_ietf_encrypt(
          sealed,
          plaintext,
          aad ?? null,
          null,
          nonceOf(nonce),
          keyOf(key),
        );
        return [sealed];
      },
      open(key, nonce, sealed, aad): Uint8Array {
        const plaintext = new Uint8Array(sealed.length - TAG_BYTES);
        sodium.crypto_aead_chacha20poly1305_ietf_decrypt(
          plaintext,
          null,
          sealed,
          aad ?? null,
          nonceOf(nonce),
          keyOf(key),
        );
        return plaintext;
      },
    },
  };
}

function loadSodium(): Primitives | undefined {
  try {
    return onSodium(createRequire(import.meta.url)('sodium-native'));
  } catch {
    return undefined;
  }
}

/** Missing on a platform that sodium-native ships no binary for. OpenSSL gives the same bytes, more slowly. */
export const libsodium: Primitives | undefined = loadSodium();

export const primitives: Primitives = libsodium ?? openssl;
