/** The KEMs: DHKEM on X25519 (RFC 9180 §4.1), and X-Wing (draft-connolly-cfrg-xwing-kem), which adds ML-KEM-768. */
import { createHash, hash } from 'node:crypto';
import { concat, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { KemId, kemSizes, u16, unsupportedKem } from './algorithms.ts';
import { undecryptable, unusableKey } from './backend.ts';
import { EMPTY, extract, HASH_BYTES, labeledExpand, labelOf } from './hkdf.ts';
import { loadSodiumMlKem, ML_KEM, type MlKem, nodeMlKem } from './ml-kem.ts';
import { primitives, X25519_BYTES, type X25519Key } from './primitives.ts';

/** Nsk, which is the same for both KEMs. */
export const SECRET_KEY_BYTES = 32;

/** A source of random bytes. Pass one of your own only to reproduce a test vector. */
export type RandomBytes = (size: number) => Uint8Array;

export interface PublicKey {
  encap(random?: RandomBytes): { readonly enc: Uint8Array; readonly sharedSecret: Uint8Array };
}

export interface KeyPair {
  readonly publicKey: Uint8Array;
  decap(enc: Uint8Array): Uint8Array;
}

/** What one KEM does. It may throw anything for a bad key or `enc`. */
interface Operations {
  keyPair(secretKey: Uint8Array): KeyPair;
  publicKey(bytes: Uint8Array): PublicKey;
}

/** A KEM that checks lengths, and throws only `TacetError`. */
export class Kem {
  readonly id: number;
  readonly #operations: Operations;

  constructor(id: number, operations: Operations) {
    this.id = id;
    this.#operations = operations;
  }

  importSecretKey(secretKey: Uint8Array): KeyPair {
    if (secretKey.length !== SECRET_KEY_BYTES) throw new TacetError('OHTTP_KEY', 'A secret key must be 32 bytes long.');
    const { publicKey, decap } = this.#operations.keyPair(secretKey);
    return { publicKey, decap: failingAs(undecryptable, decap) };
  }

  importPublicKey(bytes: Uint8Array): PublicKey {
    if (bytes.length !== kemSizes(this.id).publicKeyBytes)
      throw unusableKey(new Error('The key has the wrong length.'));
    return { encap: failingAs(unusableKey, failingAs(unusableKey, this.#operations.publicKey)(bytes).encap) };
  }
}

function failingAs<In, Out>(fault: (cause: unknown) => TacetError, step: (input: In) => Out): (input?: In) => Out {
  return (input) => {
    try {
      return step(input as In);
    } catch (cause) {
      throw fault(cause);
    }
  };
}

const ephemeralKey = (random?: RandomBytes): X25519Key =>
  random ? primitives.x25519(random(X25519_BYTES)) : primitives.newX25519();

function dhKem(): Kem {
  const suiteId = concat([utf8('KEM'), u16(KemId.x25519)]);
  const [prkLabel, secretLabel] = [labelOf(suiteId, 'eae_prk'), labelOf(suiteId, 'shared_secret')];
  const derive = (dh: Uint8Array, enc: Uint8Array, pkRm: Uint8Array): Uint8Array =>
    labeledExpand(extract(EMPTY, prkLabel, dh), secretLabel, HASH_BYTES, enc, pkRm);
  return new Kem(KemId.x25519, {
    keyPair(secretKey): KeyPair {
      const key = primitives.x25519(secretKey);
      return { publicKey: key.publicKey, decap: (enc) => derive(key.agree(enc), enc, key.publicKey) };
    },
    publicKey: (bytes) => ({
      encap(random): ReturnType<PublicKey['encap']> {
        const ephemeral = ephemeralKey(random);
        return { enc: ephemeral.publicKey, sharedSecret: derive(ephemeral.agree(bytes), ephemeral.publicKey, bytes) };
      },
    }),
  });
}

const X_WING_LABEL = utf8('\\.//^\\');

/** In a key, in `enc` and in the randomness, ML-KEM's part comes first and X25519's last. */
export function xWing(mlKem: MlKem): Kem {
  const combine = (ssM: Uint8Array, ssX: Uint8Array, ctX: Uint8Array, pkX: Uint8Array): Uint8Array =>
    hash('sha3-256', concat([ssM, ssX, ctX, pkX, X_WING_LABEL]), 'buffer');
  return new Kem(KemId.xWing, {
    keyPair(seed): KeyPair {
      const outputLength = ML_KEM.seedBytes + X25519_BYTES;
      const expanded = createHash('shake256', { outputLength }).update(seed).digest();
      const lattice = mlKem.keyPair(expanded.subarray(0, ML_KEM.seedBytes));
      const curve = primitives.x25519(expanded.subarray(ML_KEM.seedBytes));
      return {
        publicKey: concat([lattice.publicKey, curve.publicKey]),
        decap(enc): Uint8Array {
          const [ctM, ctX] = [enc.subarray(0, ML_KEM.ciphertextBytes), enc.subarray(ML_KEM.ciphertextBytes)];
          return combine(lattice.decapsulate(ctM), curve.agree(ctX), ctX, curve.publicKey);
        },
      };
    },
    publicKey(bytes): PublicKey {
      const encapsulate = mlKem.encapsulator(bytes.subarray(0, ML_KEM.publicKeyBytes));
      const pkX = bytes.subarray(ML_KEM.publicKeyBytes);
      return {
        encap(random): ReturnType<PublicKey['encap']> {
          const { ciphertext, sharedSecret } = encapsulate(random?.(32));
          const ephemeral = ephemeralKey(random);
          return {
            enc: concat([ciphertext, ephemeral.publicKey]),
            sharedSecret: combine(sharedSecret, ephemeral.agree(pkX), ephemeral.publicKey, pkX),
          };
        },
      };
    },
  });
}

const loaded = new Map<number, Kem>([[KemId.x25519, dhKem()]]);

/** Readies a KEM for `kemFor`, in this thread. X-Wing can need WebAssembly, which only those who use it should load. */
export async function loadKem(id: number): Promise<void> {
  if (loaded.has(id)) return;
  if (id !== KemId.xWing) unsupportedKem(id);
  loaded.set(id, xWing(nodeMlKem ?? (await loadSodiumMlKem())));
}

export function kemFor(id: number): Kem {
  const kem = loaded.get(id);
  if (kem) return kem;
  if (id !== KemId.xWing) unsupportedKem(id);
  throw new TacetError('MISUSE', 'X-Wing is used before `loadKem` has readied it.');
}
