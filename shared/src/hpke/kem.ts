import {
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  type JsonWebKey,
  type KeyObject,
} from 'node:crypto';
import { concat, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { KemId, kemSizes, u16, unsupportedKem } from './algorithms.ts';
import { undecryptable, unusableKey } from './backend.ts';
import { EMPTY, extract, HASH_BYTES, labeledExpand, labelOf } from './hkdf.ts';

export interface PublicKey {
  readonly bytes: Uint8Array;
  readonly key: KeyObject;
}

export interface KeyPair {
  readonly publicKey: Uint8Array;
  readonly privateKey: KeyObject;
}

interface Group {
  generate(): KeyPair;
  importSecret(secretKey: Uint8Array): KeyPair;
  /** Node imports a JWK ten times as fast as DER. */
  toJwk(publicKey: Buffer): JsonWebKey;
}

const SECRET_KEY_BYTES = 32;
/** RFC 8410 §7. */
const X25519_PKCS8_PREFIX = Buffer.from('302e020100300506032b656e04220420', 'hex');

/** Node's typings lack the form that encodes only the public half. */
const generateWithJwk = generateKeyPairSync as unknown as (
  type: 'x25519',
  options: { publicKeyEncoding: { format: 'jwk' } },
) => { publicKey: { x: string }; privateKey: KeyObject };

const X25519: Group = {
  generate(): KeyPair {
    // Only the bytes of the public half are needed, so no KeyObject is made for it.
    const { publicKey, privateKey } = generateWithJwk('x25519', { publicKeyEncoding: { format: 'jwk' } });
    return { publicKey: Uint8Array.from(Buffer.from(publicKey.x, 'base64url')), privateKey };
  },
  importSecret(secretKey): KeyPair {
    const key = Buffer.from(concat([X25519_PKCS8_PREFIX, secretKey]).buffer);
    const privateKey = createPrivateKey({ key, format: 'der', type: 'pkcs8' });
    const spki = createPublicKey(privateKey).export({ format: 'der', type: 'spki' });
    return { publicKey: Uint8Array.from(spki.subarray(-32)), privateKey };
  },
  toJwk: (publicKey): JsonWebKey => ({ kty: 'OKP', crv: 'X25519', x: publicKey.toString('base64url') }),
};

/** DHKEM (RFC 9180 §4.1). OpenSSL makes the check of §7.1.4: it refuses a zero result. */
export class Kem {
  readonly id: number;
  readonly #group: Group;
  readonly #prkLabel: Uint8Array;
  readonly #secretLabel: Uint8Array;

  constructor(id: number, group: Group) {
    const suiteId = concat([utf8('KEM'), u16(id)]);
    this.id = id;
    this.#group = group;
    this.#prkLabel = labelOf(suiteId, 'eae_prk');
    this.#secretLabel = labelOf(suiteId, 'shared_secret');
  }

  generateKeyPair(): KeyPair {
    return this.#group.generate();
  }

  importSecretKey(secretKey: Uint8Array): KeyPair {
    if (secretKey.length !== SECRET_KEY_BYTES) throw new TacetError('OHTTP_KEY', 'A secret key must be 32 bytes long.');
    return this.#group.importSecret(secretKey);
  }

  importPublicKey(bytes: Uint8Array): PublicKey {
    try {
      if (bytes.length !== kemSizes(this.id).publicKeyBytes) throw new Error('The key has the wrong length.');
      return { bytes, key: createPublicKey({ key: this.#group.toJwk(Buffer.from(bytes)), format: 'jwk' }) };
    } catch (cause) {
      throw unusableKey(cause);
    }
  }

  encap(recipient: PublicKey, ephemeral: KeyPair): Uint8Array {
    try {
      return this.#sharedSecret(ephemeral, recipient, ephemeral.publicKey, recipient.bytes);
    } catch (cause) {
      throw unusableKey(cause);
    }
  }

  decap(enc: Uint8Array, recipient: KeyPair): Uint8Array {
    try {
      return this.#sharedSecret(recipient, this.importPublicKey(enc), enc, recipient.publicKey);
    } catch (cause) {
      throw undecryptable(cause);
    }
  }

  #sharedSecret(own: KeyPair, peer: PublicKey, enc: Uint8Array, pkRm: Uint8Array): Uint8Array {
    const dh = diffieHellman({ privateKey: own.privateKey, publicKey: peer.key });
    return labeledExpand(extract(EMPTY, this.#prkLabel, dh), this.#secretLabel, HASH_BYTES, enc, pkRm);
  }
}

const KEMS = [new Kem(KemId.x25519, X25519)];

export function kemFor(id: number): Kem {
  return KEMS.find((known) => known.id === id) ?? unsupportedKem(id);
}
