import { randomBytes } from 'node:crypto';
import { RateLimiter } from '@tacet/runtime/limits';
import { type JsonObject, normaliseParams, readJson } from '@tacet/shared/a2a';
import { hasCode, TacetError } from '@tacet/shared/errors';
import type { Attester } from '../attestation/index.ts';
import { type Audience, CHALLENGE_SECONDS, type Challenge, claimsBinding, looksLikeChallenge } from '../proof.ts';
import { ChannelKey } from '../sealing.ts';
import type { VerifierHost } from './host.ts';

const HOUR_MS = 3_600_000;

type ChannelSecret = NonNullable<VerifierHost['channelSecret']>;

/** A callee's challenge secret and its channel keys. */
export class SealedChannel implements Audience {
  readonly challengeSecret: Uint8Array;
  readonly #secretAt: ChannelSecret;
  /** A key lasts no longer than the secret that it was made from. */
  readonly #keys = new WeakMap<Uint8Array, ChannelKey>();

  constructor(challengeSecret: Uint8Array, secretAt: ChannelSecret) {
    this.challengeSecret = challengeSecret;
    this.#secretAt = secretAt;
  }

  /** The key to offer at this Unix second. */
  keyAt(now: number): ChannelKey {
    const secret = this.#secretAt(now * 1000);
    if (!secret) throw new TacetError('OVERLOADED', 'The callee is replacing its keys. Try again soon.');
    const key = this.#keys.get(secret) ?? new ChannelKey(secret);
    this.#keys.set(secret, key);
    return key;
  }

  /** The challenge dates its offer, so a call that straddles a rotation still finds its key. */
  keyFor(challenge: Challenge): ChannelKey {
    return this.keyAt(challenge.expiry - CHALLENGE_SECONDS);
  }

  channelKeyFor(challenge: Challenge): string {
    return this.keyFor(challenge).publicKey;
  }
}

/** One secret for each hour, random unless `make` is given, and forgotten when the next hour ends. */
export function hourlySecrets(
  now: () => number,
  make: (hour: number) => Uint8Array = () => randomBytes(32),
): ChannelSecret {
  const secrets = new Map<number, Uint8Array>();
  return (at) => {
    const hour = Math.floor(at / HOUR_MS);
    const leftMs = (hour + 2) * HOUR_MS - now();
    if (leftMs <= 0) {
      secrets.delete(hour);
      throw new TacetError('HOLDER_PROOF_INVALID', "The offer's channel key has been erased. Ask for a new offer.");
    }
    if (!secrets.has(hour)) {
      secrets.set(hour, make(hour));
      setTimeout(() => secrets.delete(hour), leftMs).unref();
    }
    return secrets.get(hour);
  };
}

/**
 * Opens a sealed payload as A2A parts. Under a bound record id it is the message's parts, sealed to that id.
 * The reference's is opaque bytes, which become one part.
 */
export async function openParts(key: ChannelKey, sealed: Uint8Array, recordId: string): Promise<JsonObject[]> {
  if (!claimsBinding(recordId)) {
    return [{ raw: Buffer.from(key.open(sealed)).toString('base64'), mediaType: 'application/octet-stream' }];
  }
  const plaintext = key.open(sealed, Buffer.from(recordId));
  try {
    const { parts } = (await readJson(plaintext)) as JsonObject;
    if (!Array.isArray(parts)) throw new Error('No parts.');
    const { message } = normaliseParams('SendMessage', { message: { parts } });
    return ((message as JsonObject).parts ?? []) as JsonObject[];
  } catch {
    // A parser's own message could quote the plaintext, and this one is recorded.
    throw new TacetError('SEALED_CHANNEL_ERROR', 'The sealed payload is not JSON of the form {"parts": [...]}.');
  }
}

// Anyone may ask for an offer, with no credential. This is what stands between them and the attestation device.

const HARDWARE_OFFERS_PER_SECOND = 20;

/** The nonce in a request for an offer, given its path and query. */
export function nonceOf(target: string): string {
  const query = new URLSearchParams(/\?(.*)/s.exec(target)?.[1]);
  const nonce = query.get('nonce') ?? '';
  if (query.size !== 1 || nonce.length < 1 || nonce.length > 256) {
    throw new TacetError('TRANSPORT_ERROR', 'Ask for an offer with one parameter, "nonce", of 1 to 256 characters.');
  }
  return nonce;
}

/** Rations the work behind offers. The function that it returns throws past the limit. */
export function limitOffers(perSecond: number): () => void {
  const limiter = new RateLimiter();
  return () => {
    if (!limiter.admit(perSecond))
      throw new TacetError('OVERLOADED', 'Too many offers are being asked for. Try again soon.');
  };
}

/** An attester's `offer`, made fit to answer strangers. */
export function publicOffers(attester: Attester): Attester['offer'] {
  const admit = limitOffers(HARDWARE_OFFERS_PER_SECOND);
  return async (channelKey, nonce) => {
    if (attester.platform !== 'software-only') {
      if (looksLikeChallenge(nonce)) throw new TacetError('TRANSPORT_ERROR', 'A nonce may not start with "v1.".');
      admit();
    }
    return attester.offer(channelKey, nonce).catch(withholdDetail);
  };
}

/** An attester's fault names devices and files, which are for the operator and not for whoever asked. */
function withholdDetail(cause: unknown): never {
  if (hasCode(cause, 'OVERLOADED')) throw cause;
  throw new TacetError('ATTESTATION_UNSUPPORTED', 'The callee cannot attest itself now. Tell its operator.', { cause });
}
