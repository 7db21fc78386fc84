import {
  createCipheriv,
  createDecipheriv,
  createHmac,
  createPrivateKey,
  generateKeyPairSync,
  hkdfSync,
  type KeyObject,
  randomBytes,
  sign,
} from 'node:crypto';
import { readText, writePrivate } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';

const SALT_BYTES = 24;
const TAG_BYTES = 16;
/** Every message has a key of its own, so one nonce serves them all and no count of messages wears the key out. */
const NONCE = new Uint8Array(12);

/** The gateway's long-term Ed25519 key. It is in every address, and protects the secrets in the store. */
export class Identity {
  /** Base64url, as an address gives it. */
  readonly publicKey: string;
  readonly #key: KeyObject;
  readonly #seed: Buffer;
  readonly #wrapping: Uint8Array;

  constructor(key: KeyObject) {
    const { x = '', d = '' } = key.export({ format: 'jwk' });
    this.#key = key;
    this.#seed = Buffer.from(d, 'base64url');
    this.publicKey = x;
    this.#wrapping = this.derive('wrap');
  }

  sign(message: Uint8Array): Uint8Array {
    return sign(null, message, this.#key);
  }

  /** A 32-byte secret that every node of this gateway derives alike. */
  derive(label: string): Uint8Array {
    return Buffer.from(hkdfSync('sha256', this.#seed, 'tacet identity v1', label, 32));
  }

  wrap(plaintext: Uint8Array): Uint8Array {
    const salt = randomBytes(SALT_BYTES);
    const cipher = createCipheriv('aes-256-gcm', this.#messageKey(salt), NONCE);
    return Buffer.concat([salt, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]);
  }

  unwrap(wrapped: Uint8Array): Uint8Array {
    try {
      const key = this.#messageKey(wrapped.subarray(0, SALT_BYTES));
      const decipher = createDecipheriv('aes-256-gcm', key, NONCE, { authTagLength: TAG_BYTES });
      decipher.setAuthTag(wrapped.subarray(-TAG_BYTES));
      return Buffer.concat([decipher.update(wrapped.subarray(SALT_BYTES, -TAG_BYTES)), decipher.final()]);
    } catch {
      throw new TacetError('IDENTITY_MISMATCH', 'The store holds secrets that this identity key cannot open.');
    }
  }

  #messageKey(salt: Uint8Array): Buffer {
    return createHmac('sha256', this.#wrapping).update(salt).digest();
  }
}

export function readIdentity(file: string): Identity {
  const pem = readText(file, 'identity key');
  try {
    const key = createPrivateKey(pem);
    if (key.asymmetricKeyType === 'ed25519') return new Identity(key);
  } catch {
    // Reported below, in the same words as a key of another type.
  }
  throw new TacetError('CONFIG_ERROR', `${file} is not an Ed25519 private key in PEM form.`);
}

/** When two processes start at once, the first key written is the one that both use. */
export async function createIdentity(file: string): Promise<void> {
  const pem = generateKeyPairSync('ed25519').privateKey.export({ format: 'pem', type: 'pkcs8' });
  await writePrivate(file, pem, { exclusive: true }).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'EEXIST') return;
    throw new TacetError('CONFIG_ERROR', `Cannot write the identity key ${file} (${error.code}). Check --data.`);
  });
}
