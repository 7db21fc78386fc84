import { createHash, createPublicKey, generateKeyPair, hkdfSync, type KeyObject, randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import { concat, equalBytes } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import {
  type BlindInput,
  blindAll,
  i2osp,
  NK,
  os2ip,
  type RsaPublicKey,
  SALT_LENGTH,
  verifySignature,
} from './blind-rsa.ts';
import { digestChallenge } from './challenge.ts';
import type { TokenRequest } from './issuance.ts';
import { encodeTokenInput, NONCE_LENGTH, type Token } from './token.ts';

/**
 * A SubjectPublicKeyInfo up to its RSAPublicKey: RSASSA-PSS with SHA-384, MGF1-SHA-384 and a 48-byte salt
 * (RFC 9578 §6.5). OpenSSL would add NULL parameters, and the key id is a hash of these very bytes.
 */
const SPKI_PREFIX = Buffer.from(
  '30820152303d06092a864886f70d01010a3030a00d300b0609608648016503040202' +
    'a11a301806092a864886f70d010108300b0609608648016503040202a2030201300382010f00',
  'hex',
);
/** Of a 2048-bit modulus with the exponent 65537. */
const RSA_PUBLIC_KEY_LENGTH = 270;

/** A token that waits for its signature. */
export interface PendingToken {
  readonly request: TokenRequest;
  /** The finished token. Throws unless the response completes a valid one (RFC 9578 §6.3). */
  finalize(response: Uint8Array): Uint8Array;
}

/** What a test vector fixes. */
type TokenRandomness = Omit<BlindInput, 'message'> & { readonly nonce?: Uint8Array };

/**
 * An issuer's public key.
 * @example
 * const [pending] = new TokenKey(spki).blind(challenge, 1);
 * const token = pending.finalize(await askIssuer(encodeTokenRequest(pending.request)));
 */
export class TokenKey {
  /** As published. */
  readonly spki: Uint8Array;
  readonly id: Uint8Array;
  /** The last byte of the id, by which a request names the key. */
  readonly truncatedId: number;
  readonly #rsa: RsaPublicKey;

  constructor(spki: Uint8Array) {
    const id = createHash('sha256').update(spki).digest();
    this.spki = spki;
    this.id = id;
    this.truncatedId = id.readUint8(id.length - 1);
    this.#rsa = importKey(Buffer.from(spki));
  }

  /** Starts tokens for an encoded challenge (RFC 9578 §6.1). */
  blind(challenge: Uint8Array, tokens: number | readonly TokenRandomness[]): PendingToken[] {
    const digest = digestChallenge(challenge);
    const randomness = typeof tokens === 'number' ? new Array<TokenRandomness>(tokens).fill({}) : tokens;
    const inputs = randomness.map(({ nonce = randomBytes(NONCE_LENGTH), ...rest }) => ({
      ...rest,
      message: encodeTokenInput(nonce, digest, this.id),
    }));
    return blindAll(this.#rsa, inputs).map(({ message, blindedMessage, finalize }) => ({
      request: { truncatedKeyId: this.truncatedId, blindedMessage },
      finalize(response): Uint8Array {
        const authenticator = finalize(response);
        if (authenticator) return concat([message, authenticator]);
        throw new TacetError(
          'TOKEN_RESPONSE_INVALID',
          'The issuer did not sign with its published key. Tell its operator.',
        );
      },
    }));
  }

  /** As `blind`, with all randomness expanded from a secret seed, so that a request can be made again after a crash. */
  blindFrom(seed: Uint8Array, challenge: Uint8Array, count: number): PendingToken[] {
    const randomness = Array.from({ length: count }, (_, index) => {
      const expand = (use: string, length: number): Uint8Array =>
        new Uint8Array(hkdfSync('sha256', seed, this.id, `tacet ${use} ${index}`, length));
      // 256 bits more than the modulus has, so the remainder is as good as uniform.
      const blind = i2osp(os2ip(expand('blind', NK + 32)) % this.#rsa.n);
      return { nonce: expand('nonce', NONCE_LENGTH), salt: expand('salt', SALT_LENGTH), blind };
    });
    return this.blind(challenge, randomness);
  }

  /** Whether a blinded message is below the modulus, as it must be to be signed. */
  canSign(blindedMessage: Uint8Array): boolean {
    return blindedMessage.length === NK && os2ip(blindedMessage) < this.#rsa.n;
  }

  /** Whether this key signed the token (RFC 9578 §6.4). The challenge and the nonce remain to be checked. */
  verify(token: Token): boolean {
    return equalBytes(token.tokenKeyId, this.id) && verifySignature(this.#rsa.key, token.input, token.authenticator);
  }
}

/** Makes a key pair off the calling thread: the public key as published, the private key as PKCS#8 DER. */
export async function generateTokenKey(): Promise<{ publicKey: Uint8Array; privateKey: Uint8Array }> {
  const { publicKey, privateKey } = await promisify(generateKeyPair)('rsa', {
    modulusLength: 8 * NK,
    publicKeyEncoding: { type: 'pkcs1', format: 'der' },
    privateKeyEncoding: { type: 'pkcs8', format: 'der' },
  });
  return { publicKey: concat([SPKI_PREFIX, publicKey]), privateKey };
}

function importKey(spki: Buffer): RsaPublicKey {
  let cause: unknown;
  try {
    if (isTypeTwo(createPublicKey({ key: spki, format: 'der', type: 'spki' }))) {
      // OpenSSL refuses raw RSA with a key that is marked for PSS, so the inner key is imported on its own.
      const key = createPublicKey({ key: spki.subarray(-RSA_PUBLIC_KEY_LENGTH), format: 'der', type: 'pkcs1' });
      return { key, n: os2ip(Buffer.from(key.export({ format: 'jwk' }).n ?? '', 'base64url')) };
    }
  } catch (error) {
    cause = error;
  }
  throw new TacetError(
    'TOKEN_KEY_INVALID',
    'A token key must be a 2048-bit RSASSA-PSS key with SHA-384, a 48-byte salt and the exponent 65537 (RFC 9578 §6.5).',
    { cause },
  );
}

function isTypeTwo({ asymmetricKeyDetails: details }: KeyObject): boolean {
  return (
    details?.modulusLength === 8 * NK &&
    details.publicExponent === 65537n &&
    details.hashAlgorithm === 'sha384' &&
    details.mgf1HashAlgorithm === 'sha384' &&
    details.saltLength === SALT_LENGTH
  );
}
