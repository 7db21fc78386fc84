/** RSABSSA-SHA384-PSS-Deterministic (RFC 9474) with 2048-bit keys. OpenSSL does every exponentiation. */
import { constants, createHash, type KeyObject, privateDecrypt, publicEncrypt, randomBytes, verify } from 'node:crypto';
import { concat, equalBytes } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';

/** The length of a modulus, a blinded message and a signature. */
export const NK = 256;
export const SALT_LENGTH = 48;
const HASH_LENGTH = 48;

export interface RsaPublicKey {
  readonly key: KeyObject;
  readonly n: bigint;
}

export interface BlindInput {
  readonly message: Uint8Array;
  /** Random unless a test vector supplies them. */
  readonly salt?: Uint8Array;
  readonly blind?: Uint8Array;
}

export interface Blinded {
  readonly message: Uint8Array;
  readonly blindedMessage: Uint8Array;
  /** Unblinds the issuer's answer (§4.4). Nothing if the result is not a signature on the message. */
  finalize(blindSignature: Uint8Array): Uint8Array | undefined;
}

export const os2ip = (bytes: Uint8Array): bigint => BigInt(`0x${Buffer.from(bytes).toString('hex')}`);
export const i2osp = (value: bigint): Uint8Array => Buffer.from(value.toString(16).padStart(2 * NK, '0'), 'hex');
const sha384 = (...parts: Uint8Array[]): Uint8Array => createHash('sha384').update(concat(parts)).digest();
const rsavp1 = (key: KeyObject, value: Uint8Array): Uint8Array =>
  publicEncrypt({ key, padding: constants.RSA_NO_PADDING }, value);

/** Blind (§4.2), for many messages at the price of one modular inversion. */
export function blindAll(publicKey: RsaPublicKey, inputs: readonly BlindInput[]): Blinded[] {
  const { key, n } = publicKey;
  let product = 1n;
  const drafts = inputs.map(({ message, salt, blind }) => {
    const m = os2ip(emsaPssEncode(message, salt ?? randomBytes(SALT_LENGTH)));
    const r = blind ? os2ip(blind) : randomBelow(n);
    const before = product;
    product = (((product * m) % n) * r) % n;
    return { message, m, r, before };
  });

  // The product has an inverse only if every m and every r is coprime with n, which §4.2 requires of each.
  let inverse = invert(product, n);
  return drafts
    .reverse()
    .map(({ message, m, r, before }): Blinded => {
      const withoutM = (inverse * m) % n;
      const rInverse = (withoutM * before) % n;
      inverse = (withoutM * r) % n;
      return {
        message,
        blindedMessage: i2osp((m * os2ip(rsavp1(key, i2osp(r)))) % n),
        finalize(blindSignature): Uint8Array | undefined {
          if (blindSignature.length !== NK) return undefined;
          const signature = i2osp((os2ip(blindSignature) * rInverse) % n);
          return verifySignature(key, message, signature) ? signature : undefined;
        },
      };
    })
    .reverse();
}

/** BlindSign (§4.3). A faulty signature can give the key away, so it is checked before it leaves. */
export function blindSign(privateKey: KeyObject, blindedMessage: Uint8Array): Uint8Array {
  const signature = privateDecrypt({ key: privateKey, padding: constants.RSA_NO_PADDING }, blindedMessage);
  if (!equalBytes(rsavp1(privateKey, signature), blindedMessage)) {
    throw new TacetError('TOKEN_SIGNING_FAILED', 'A token signature failed its own check. Retire the keys.');
  }
  return signature;
}

/** RSASSA-PSS-VERIFY (§4.5). */
export function verifySignature(key: KeyObject, message: Uint8Array, signature: Uint8Array): boolean {
  return verify(
    'sha384',
    message,
    { key, padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: SALT_LENGTH },
    signature,
  );
}

/** RFC 8017 §9.1.1 with emBits = 2047. Node offers this encoding only together with a private key. */
function emsaPssEncode(message: Uint8Array, salt: Uint8Array): Uint8Array {
  const h = sha384(new Uint8Array(8), sha384(message), salt);
  const db = concat([new Uint8Array(NK - HASH_LENGTH - salt.length - 2), Uint8Array.of(1), salt]);
  const mask = concat(
    Array.from({ length: Math.ceil(db.length / HASH_LENGTH) }, (_, counter) =>
      sha384(h, Uint8Array.of(0, 0, 0, counter)),
    ),
  );
  const maskedDb = db.map((byte, at) => (byte ^ (mask[at] ?? 0)) & (at === 0 ? 0x7f : 0xff));
  return concat([maskedDb, h, Uint8Array.of(0xbc)]);
}

/** Uniform in [1, n), by rejection. */
function randomBelow(n: bigint): bigint {
  for (;;) {
    const candidate = os2ip(randomBytes(NK));
    if (candidate > 0n && candidate < n) return candidate;
  }
}

/** Euclid's algorithm takes a time that depends on its input, so the input is masked with a random factor. */
function invert(value: bigint, n: bigint): bigint {
  const mask = randomBelow(n);
  let [a, b, x, y] = [(value * mask) % n, n, 1n, 0n];
  while (b !== 0n) {
    const quotient = a / b;
    [a, b, x, y] = [b, a - quotient * b, y, x - quotient * y];
  }
  if (a !== 1n) throw new TacetError('TOKEN_KEY_INVALID', 'The token key has a small factor. Tell its issuer.');
  return (((x % n) + n) * mask) % n;
}
