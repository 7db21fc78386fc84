import { createPrivateKey, createPublicKey, type KeyObject, randomBytes, sign, verify } from 'node:crypto';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { readTextFile, sha256Hex } from '../encoding.ts';

const HEX_KEY = /^[0-9a-f]{64}$/;
export const publicKeySchema = z.string().regex(HEX_KEY, 'expected a public key of 64 lower-case hex digits');

/** What precedes the seed in an Ed25519 PKCS #8 document (RFC 8410 §7). */
const PKCS8_PREFIX = Buffer.from('302e020100300506032b657004220420', 'hex');

const FIELD_PRIME = 2n ** 255n - 19n;
const ORDER_8_Y = 0x05fc536d880238b13933c6d305acdfd5f098eff289f4c345b027b2c28f95e826n;
const SMALL_ORDER_Y = new Set([0n, 1n, FIELD_PRIME - 1n, ORDER_8_Y, FIELD_PRIME - ORDER_8_Y]);

/** Whether a key is one of the eight points under which anyone can make a signature that verifies. */
export function hasSmallOrder(publicKey: string): boolean {
  const encoded = BigInt(`0x${Buffer.from(publicKey, 'hex').reverse().toString('hex')}`);
  return SMALL_ORDER_Y.has(BigInt.asUintN(255, encoded) % FIELD_PRIME);
}

const MAX_REMEMBERED = 4096;
const imported = new Map<string, KeyObject>();
const remembered = new Set<string>();

/** Checks a plain Ed25519 signature under a hex public key. Malformed and small-order keys verify nothing. */
export function verifySignature(publicKey: string, message: Uint8Array, signature: Uint8Array): boolean {
  let key = imported.get(publicKey);
  if (!key) {
    if (!HEX_KEY.test(publicKey) || hasSmallOrder(publicKey)) return false;
    const x = Buffer.from(publicKey, 'hex').toString('base64url');
    key = createPublicKey({ key: { kty: 'OKP', crv: 'Ed25519', x }, format: 'jwk' });
    if (imported.size >= MAX_REMEMBERED) imported.clear();
    imported.set(publicKey, key);
  }
  return verify(null, message, key, signature);
}

/**
 * `verifySignature` with a memory of recent passes, for credentials and records, which return with every call of a
 * workflow. Only the arithmetic is skipped: time, trust and revocation are judged anew by the callers.
 */
export function verifyRecurring(publicKey: string, message: Uint8Array, signature: Uint8Array): boolean {
  const name = `${publicKey} ${Buffer.from(signature).toString('hex')} ${sha256Hex(message)}`;
  if (remembered.has(name)) return true;
  if (!verifySignature(publicKey, message, signature)) return false;
  if (remembered.size >= MAX_REMEMBERED) remembered.clear();
  remembered.add(name);
  return true;
}

/** An Ed25519 key that signs credentials, holder proofs and records. */
export class SigningKey {
  /** 64 hex digits, as credentials name it. */
  readonly publicKey: string;
  readonly #key: KeyObject;

  private constructor(key: KeyObject) {
    this.#key = key;
    this.publicKey = createPublicKey(key).export({ type: 'spki', format: 'der' }).subarray(-32).toString('hex');
  }

  static generate(): SigningKey {
    return SigningKey.fromSeed(randomBytes(32));
  }

  static fromSeed(seed: Uint8Array): SigningKey {
    return new SigningKey(createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, seed]), format: 'der', type: 'pkcs8' }));
  }

  /** Reads a PKCS #8 PEM file, as `tacet ca2a keygen` and `openssl genpkey -algorithm ed25519` write it. */
  static read(path: string): SigningKey {
    const pem = readTextFile(path, 'CONFIG_ERROR');
    try {
      const key = createPrivateKey({ key: pem, passphrase: '' });
      if (key.asymmetricKeyType !== 'ed25519') throw new Error(`The key's type is ${key.asymmetricKeyType}.`);
      return new SigningKey(key);
    } catch (cause) {
      const message = `${path} is not an unencrypted Ed25519 private key in PEM. Make one with "tacet ca2a keygen".`;
      throw new TacetError('CONFIG_ERROR', message, { cause });
    }
  }

  sign(message: Uint8Array): Uint8Array {
    return sign(null, message, this.#key);
  }

  signHex(message: Uint8Array): string {
    return Buffer.from(this.sign(message)).toString('hex');
  }

  toPem(): string {
    return this.#key.export({ type: 'pkcs8', format: 'pem' }).toString();
  }
}

/** Lets a benchmark time a chain as if it had never been seen. */
export function forgetSignatures(): void {
  remembered.clear();
}
