import { createPrivateKey, generateKeyPairSync, hkdfSync, type KeyObject, sign } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { DataKey, defaultDataDir, readText, writePrivate } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';

/** The gateway's long-term Ed25519 key. It is in every address, and protects the secrets in the store. */
export class Identity {
  /** Base64url, as an address gives it. */
  readonly publicKey: string;
  readonly #key: KeyObject;
  readonly #seed: Buffer;
  readonly #wrapping: DataKey;

  constructor(key: KeyObject) {
    const { x = '', d = '' } = key.export({ format: 'jwk' });
    this.#key = key;
    this.#seed = Buffer.from(d, 'base64url');
    this.publicKey = x;
    this.#wrapping = new DataKey(this.derive('wrap'));
  }

  sign(message: Uint8Array): Uint8Array {
    return sign(null, message, this.#key);
  }

  toPem(): string {
    return String(this.#key.export({ format: 'pem', type: 'pkcs8' }));
  }

  /** A 32-byte secret that every node of this gateway derives alike. */
  derive(label: string): Uint8Array {
    return Buffer.from(hkdfSync('sha256', this.#seed, 'tacet identity v1', label, 32));
  }

  wrap(plaintext: Uint8Array): Uint8Array {
    return this.#wrapping.seal(plaintext, '');
  }

  unwrap(wrapped: Uint8Array): Uint8Array {
    const plaintext = this.#wrapping.open(wrapped, '');
    if (plaintext) return plaintext;
    throw new TacetError('IDENTITY_MISMATCH', 'The store holds secrets that this identity key cannot open.');
  }
}

/** Nothing, unless it is an Ed25519 private key. */
export function parseIdentity(pem: string): Identity | undefined {
  try {
    const key = createPrivateKey(pem);
    return key.asymmetricKeyType === 'ed25519' ? new Identity(key) : undefined;
  } catch {
    return undefined;
  }
}

export function readIdentity(file: string): Identity {
  const identity = parseIdentity(readText(file, 'identity key'));
  if (identity) return identity;
  throw new TacetError('CONFIG_ERROR', `${file} is not an Ed25519 private key in PEM form.`);
}

interface IdentityPlace {
  readonly data?: string | undefined;
  readonly identityFile?: string | undefined;
}

export function identityPath({ data = defaultDataDir(), identityFile }: IdentityPlace): string {
  return identityFile ?? join(data, 'identity.pem');
}

/** Nothing if a first start has yet to make the key. A file that the settings name must be there. */
export function findIdentity(place: IdentityPlace): Identity | undefined {
  const file = identityPath(place);
  return place.identityFile || existsSync(file) ? readIdentity(file) : undefined;
}

/** When two processes start at once, the first key written is the one that both use. */
export async function createIdentity(file: string): Promise<void> {
  const pem = generateKeyPairSync('ed25519').privateKey.export({ format: 'pem', type: 'pkcs8' });
  await writePrivate(file, pem, { exclusive: true }).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'EEXIST') return;
    throw new TacetError('CONFIG_ERROR', `Cannot write the identity key ${file} (${error.code}). Check --data.`);
  });
}
