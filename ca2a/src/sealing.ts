/** cA2A's sealed channel: X25519, HKDF-SHA256 and ChaCha20-Poly1305. It is the reference's construction, not HPKE. */

import {
  createCipheriv,
  createDecipheriv,
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  hkdfSync,
  type KeyObject,
  randomBytes,
} from 'node:crypto';
import { base64url } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';

const VERSION = 1;
const KEY_END = 33;
const NONCE_END = 45;
const TAG_BYTES = 16;
const CIPHER = 'chacha20-poly1305';
/** What precedes the secret in an X25519 PKCS #8 document (RFC 8410 §7). */
const PKCS8_PREFIX = Buffer.from('302e020100300506032b656e04220420', 'hex');

function sharedSecret(privateKey: KeyObject, peer: Uint8Array): Buffer {
  const x = base64url(peer);
  const publicKey = createPublicKey({ key: { kty: 'OKP', crv: 'X25519', x }, format: 'jwk' });
  // OpenSSL refuses a peer of small order, whose shared secret would be all zeros.
  return diffieHellman({ privateKey, publicKey });
}

function contentKey(ephemeral: Uint8Array, recipient: Uint8Array, shared: Uint8Array): Uint8Array {
  const input = Buffer.concat([ephemeral, recipient, shared]);
  return new Uint8Array(hkdfSync('sha256', input, '', 'ca2a/sealed-channel/v1', 32));
}

/** The X25519 key that an offer names, and to which payloads are sealed. */
export class ChannelKey {
  /** 64 hex digits. */
  readonly publicKey: string;
  readonly #key: KeyObject;

  constructor(secret: Uint8Array = randomBytes(32)) {
    this.#key = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, secret]), format: 'der', type: 'pkcs8' });
    this.publicKey = createPublicKey(this.#key).export({ type: 'spki', format: 'der' }).subarray(-32).toString('hex');
  }

  /** Seals to a hex channel key, under a sender key that is used once. */
  static seal(recipientKey: string, plaintext: Uint8Array, aad: Uint8Array = new Uint8Array()): Uint8Array {
    const sender = new ChannelKey();
    const ephemeral = Buffer.from(sender.publicKey, 'hex');
    const recipient = Buffer.from(recipientKey, 'hex');
    const nonce = randomBytes(NONCE_END - KEY_END);
    try {
      const key = contentKey(ephemeral, recipient, sharedSecret(sender.#key, recipient));
      const cipher = createCipheriv(CIPHER, key, nonce, { authTagLength: TAG_BYTES });
      cipher.setAAD(aad, { plaintextLength: plaintext.length });
      const sealed = [cipher.update(plaintext), cipher.final(), cipher.getAuthTag()];
      return Buffer.concat([Uint8Array.of(VERSION), ephemeral, nonce, ...sealed]);
    } catch (cause) {
      throw new TacetError('SEALED_CHANNEL_ERROR', "The callee's channel key is not a usable X25519 key.", { cause });
    }
  }

  open(blob: Uint8Array, aad: Uint8Array = new Uint8Array()): Uint8Array {
    try {
      if (blob.length < NONCE_END + TAG_BYTES || blob[0] !== VERSION) throw new Error('Not a version 1 payload.');
      const ephemeral = blob.subarray(1, KEY_END);
      const ciphertext = blob.subarray(NONCE_END, -TAG_BYTES);
      const key = contentKey(ephemeral, Buffer.from(this.publicKey, 'hex'), sharedSecret(this.#key, ephemeral));
      const decipher = createDecipheriv(CIPHER, key, blob.subarray(KEY_END, NONCE_END), { authTagLength: TAG_BYTES });
      decipher.setAAD(aad, { plaintextLength: ciphertext.length }).setAuthTag(blob.subarray(-TAG_BYTES));
      return Buffer.concat([decipher.update(ciphertext), decipher.final()]);
    } catch (cause) {
      const message = 'The sealed payload does not open: it is damaged, or was sealed to another key or request.';
      throw new TacetError('SEALED_CHANNEL_ERROR', message, { cause });
    }
  }
}
