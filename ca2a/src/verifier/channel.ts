import { randomBytes } from 'node:crypto';
import { type JsonObject, normaliseParams, readJson } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import { type Audience, CHALLENGE_SECONDS, type Challenge, claimsBinding } from '../proof.ts';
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
