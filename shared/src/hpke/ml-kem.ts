/** ML-KEM-768 (FIPS 203) on raw bytes: Node's own from 24.7, and before that libsodium's, in WebAssembly. */
import * as crypto from 'node:crypto';
import { concat } from '../bytes/index.ts';

export const ML_KEM = { seedBytes: 64, publicKeyBytes: 1184, ciphertextBytes: 1088 } as const;

interface MlKemSecret {
  readonly ciphertext: Uint8Array;
  readonly sharedSecret: Uint8Array;
}

export interface MlKem {
  /** A wrong ciphertext gives a secret that nobody else has, and no error. */
  keyPair(seed: Uint8Array): { readonly publicKey: Uint8Array; decapsulate(ciphertext: Uint8Array): Uint8Array };
  /** Throws for a key that fails the check of FIPS 203 §7.2. Only libsodium takes `coins`, which reproduce a test vector. */
  encapsulator(publicKey: Uint8Array): (coins?: Uint8Array) => MlKemSecret;
}

/** The typings are those of Node 20. */
const { encapsulate, decapsulate } = crypto as unknown as {
  encapsulate?: (key: crypto.KeyObject) => { ciphertext: Uint8Array; sharedKey: Uint8Array };
  decapsulate?: (key: crypto.KeyObject, ciphertext: Uint8Array) => Uint8Array;
};

/** The DER before a seed and before a public key, under the algorithm 2.16.840.1.101.3.4.4.2. */
const PKCS8_PREFIX = Buffer.from('3054020100300b060960864801650304040204428040', 'hex');
const SPKI_PREFIX = Buffer.from('308204b2300b0609608648016503040402038204a100', 'hex');

/** In memory of its own, since Node's shared pool goes whole with any view that is sent to a thread. */
const der = (prefix: Uint8Array, bytes: Uint8Array): Buffer => Buffer.from(concat([prefix, bytes]).buffer);

export const nodeMlKem: MlKem | undefined = encapsulate &&
  decapsulate && {
    keyPair(seed): ReturnType<MlKem['keyPair']> {
      const key = crypto.createPrivateKey({ key: der(PKCS8_PREFIX, seed), format: 'der', type: 'pkcs8' });
      const spki = crypto.createPublicKey(key).export({ format: 'der', type: 'spki' });
      return {
        publicKey: spki.subarray(SPKI_PREFIX.length),
        decapsulate: (ciphertext) => decapsulate(key, ciphertext),
      };
    },
    encapsulator(publicKey): () => MlKemSecret {
      const key = crypto.createPublicKey({ key: der(SPKI_PREFIX, publicKey), format: 'der', type: 'spki' });
      return () => {
        const { ciphertext, sharedKey } = encapsulate(key);
        return { ciphertext, sharedSecret: sharedKey };
      };
    },
  };

export async function loadSodiumMlKem(): Promise<MlKem> {
  const { default: sodium } = await import('libsodium-wrappers');
  await sodium.ready;
  return {
    keyPair(seed): ReturnType<MlKem['keyPair']> {
      const { publicKey, privateKey } = sodium.crypto_kem_mlkem768_seed_keypair(seed);
      return { publicKey, decapsulate: (ciphertext) => sodium.crypto_kem_mlkem768_dec(ciphertext, privateKey) };
    },
    encapsulator(publicKey): (coins?: Uint8Array) => MlKemSecret {
      // libsodium checks the key only as it encapsulates. Its own randomness comes four bytes at a time.
      const encapsulateWith = (coins: Uint8Array = crypto.randomBytes(32)): MlKemSecret =>
        sodium.crypto_kem_mlkem768_enc_deterministic(publicKey, coins);
      encapsulateWith();
      return encapsulateWith;
    },
  };
}
