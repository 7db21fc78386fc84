import { type CipherGCMTypes, createCipheriv, createDecipheriv } from 'node:crypto';
import { TacetError } from '../errors/index.ts';
import { AeadId, nonceFor, TAG_BYTES } from './algorithms.ts';
import { type Messages, undecryptable } from './backend.ts';

export interface Aead {
  readonly id: number;
  readonly cipher: 'aes-128-gcm' | 'chacha20-poly1305';
}

const AEADS: readonly Aead[] = [
  { id: AeadId.aes128Gcm, cipher: 'aes-128-gcm' },
  { id: AeadId.chaCha20Poly1305, cipher: 'chacha20-poly1305' },
];

export function aeadFor(id: number): Aead {
  const aead = AEADS.find((known) => known.id === id);
  if (!aead) throw new TacetError('OHTTP_KEY', `AEAD ${id} is not supported. Use AES-128-GCM or ChaCha20-Poly1305.`);
  return aead;
}

const OPTIONS = { authTagLength: TAG_BYTES };

export class AeadSequence implements Messages<Uint8Array> {
  /** Node types the two ciphers apart, though they are called alike. */
  readonly #cipher: CipherGCMTypes;
  readonly #key: Uint8Array;
  readonly #baseNonce: Uint8Array;
  #sequence = 0;

  constructor(aead: Aead, key: Uint8Array, baseNonce: Uint8Array) {
    this.#cipher = aead.cipher as CipherGCMTypes;
    this.#key = key;
    this.#baseNonce = baseNonce;
  }

  seal(plaintext: Uint8Array, aad?: Uint8Array): [ciphertext: Uint8Array, tag: Uint8Array] {
    const cipher = createCipheriv(this.#cipher, this.#key, nonceFor(this.#baseNonce, this.#sequence++), OPTIONS);
    if (aad) cipher.setAAD(aad);
    const ciphertext = cipher.update(plaintext);
    cipher.final();
    return [ciphertext, cipher.getAuthTag()];
  }

  open(sealed: Uint8Array, aad?: Uint8Array): Uint8Array {
    const size = sealed.length - TAG_BYTES;
    if (size < 0) throw undecryptable();
    const decipher = createDecipheriv(this.#cipher, this.#key, nonceFor(this.#baseNonce, this.#sequence), OPTIONS);
    decipher.setAuthTag(sealed.subarray(size));
    if (aad) decipher.setAAD(aad);
    const plaintext = decipher.update(sealed.subarray(0, size));
    try {
      decipher.final();
    } catch (cause) {
      throw undecryptable(cause);
    }
    this.#sequence++;
    return new Uint8Array(plaintext.buffer, plaintext.byteOffset, plaintext.length);
  }
}
