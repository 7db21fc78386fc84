import { concat, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { KemId, kemSizes, u16, unsupportedKem } from './algorithms.ts';
import { undecryptable, unusableKey } from './backend.ts';
import { EMPTY, extract, HASH_BYTES, labeledExpand, labelOf } from './hkdf.ts';
import { primitives, X25519_BYTES, type X25519Key } from './primitives.ts';

export interface PublicKey {
  readonly bytes: Uint8Array;
}

export type KeyPair = X25519Key;

/** DHKEM (RFC 9180 §4.1) on X25519. */
export class Kem {
  readonly id: number;
  readonly #prkLabel: Uint8Array;
  readonly #secretLabel: Uint8Array;

  constructor(id: number) {
    const suiteId = concat([utf8('KEM'), u16(id)]);
    this.id = id;
    this.#prkLabel = labelOf(suiteId, 'eae_prk');
    this.#secretLabel = labelOf(suiteId, 'shared_secret');
  }

  generateKeyPair(): KeyPair {
    return primitives.newX25519();
  }

  importSecretKey(secretKey: Uint8Array): KeyPair {
    if (secretKey.length !== X25519_BYTES) throw new TacetError('OHTTP_KEY', 'A secret key must be 32 bytes long.');
    return primitives.x25519(secretKey);
  }

  importPublicKey(bytes: Uint8Array): PublicKey {
    if (bytes.length !== kemSizes(this.id).publicKeyBytes)
      throw unusableKey(new Error('The key has the wrong length.'));
    return { bytes };
  }

  encap(recipient: PublicKey, ephemeral: KeyPair): Uint8Array {
    try {
      return this.#sharedSecret(ephemeral.agree(recipient.bytes), ephemeral.publicKey, recipient.bytes);
    } catch (cause) {
      throw unusableKey(cause);
    }
  }

  decap(enc: Uint8Array, recipient: KeyPair): Uint8Array {
    try {
      return this.#sharedSecret(recipient.agree(enc), enc, recipient.publicKey);
    } catch (cause) {
      throw undecryptable(cause);
    }
  }

  #sharedSecret(dh: Uint8Array, enc: Uint8Array, pkRm: Uint8Array): Uint8Array {
    return labeledExpand(extract(EMPTY, this.#prkLabel, dh), this.#secretLabel, HASH_BYTES, enc, pkRm);
  }
}

const KEMS = [new Kem(KemId.x25519)];

export function kemFor(id: number): Kem {
  return KEMS.find((known) => known.id === id) ?? unsupportedKem(id);
}
