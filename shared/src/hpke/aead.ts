import { TacetError } from '../errors/index.ts';
import { AeadId, nonceFor, TAG_BYTES } from './algorithms.ts';
import { type Messages, undecryptable } from './backend.ts';
import { type AeadCipher, primitives } from './primitives.ts';

export interface Aead {
  readonly id: number;
  readonly cipher: AeadCipher;
}

const AEADS: readonly Aead[] = [
  { id: AeadId.aes128Gcm, cipher: primitives.aes128Gcm },
  { id: AeadId.chaCha20Poly1305, cipher: primitives.chaCha20Poly1305 },
];

export function aeadFor(id: number): Aead {
  const aead = AEADS.find((known) => known.id === id);
  if (!aead) throw new TacetError('OHTTP_KEY', `AEAD ${id} is not supported. Use AES-128-GCM or ChaCha20-Poly1305.`);
  return aead;
}

export class AeadSequence implements Messages<Uint8Array> {
  readonly #cipher: AeadCipher;
  readonly #key: Uint8Array;
  readonly #baseNonce: Uint8Array;
  #sequence = 0;

  constructor(aead: Aead, key: Uint8Array, baseNonce: Uint8Array) {
    this.#cipher = aead.cipher;
    this.#key = key;
    this.#baseNonce = baseNonce;
  }

  seal(plaintext: Uint8Array, aad?: Uint8Array): Uint8Array[] {
    return this.#cipher.seal(this.#key, nonceFor(this.#baseNonce, this.#sequence++), plaintext, aad);
  }

  open(sealed: Uint8Array, aad?: Uint8Array): Uint8Array {
    if (sealed.length < TAG_BYTES) throw undecryptable();
    try {
      const plaintext = this.#cipher.open(this.#key, nonceFor(this.#baseNonce, this.#sequence), sealed, aad);
      this.#sequence++;
      return plaintext;
    } catch (cause) {
      throw undecryptable(cause);
    }
  }
}
