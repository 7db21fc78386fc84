import { TacetError } from '@tacet/shared/errors';
import { CHALLENGE_SECONDS, type Challenge } from '../proof/challenge.ts';
import type { Audience } from '../proof/holder-proof.ts';
import { ChannelKey } from '../sealing/index.ts';

const ROTATION_SECONDS = 3600;
const KEYS_HELD = 8;

/** A callee's challenge secret and its channel keys. They follow from the clock, so every node holds the same. */
export class Channel implements Audience {
  readonly challengeSecret: Uint8Array;
  readonly #derive: (label: string) => Uint8Array;
  readonly #keys = new Map<number, ChannelKey>();

  constructor(derive: (label: string) => Uint8Array) {
    this.#derive = derive;
    this.challengeSecret = derive('challenge');
  }

  keyAt(now: number): ChannelKey {
    const period = Math.floor(now / ROTATION_SECONDS);
    let key = this.#keys.get(period);
    if (!key) {
      if (this.#keys.size >= KEYS_HELD) this.#keys.clear();
      key = new ChannelKey(this.#derive(`channel ${period}`));
      this.#keys.set(period, key);
    }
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

/** The nonce in a request for an offer, given its path and query. */
export function nonceOf(target: string): string {
  const query = new URLSearchParams(/\?(.*)/s.exec(target)?.[1]);
  const nonce = query.get('nonce') ?? '';
  if (query.size !== 1 || nonce.length < 1 || nonce.length > 256) {
    throw new TacetError('TRANSPORT_ERROR', 'Ask for an offer with one parameter, "nonce", of 1 to 256 characters.');
  }
  return nonce;
}

/** Anyone may ask for an offer, free of charge, so the work behind offers is rationed. */
export class RateLimit {
  readonly #perSecond: number;
  #allowance: number;
  #at = performance.now();

  constructor(perSecond: number) {
    this.#perSecond = perSecond;
    this.#allowance = perSecond;
  }

  take(): void {
    const now = performance.now();
    this.#allowance = Math.min(this.#perSecond, this.#allowance + ((now - this.#at) / 1000) * this.#perSecond);
    this.#at = now;
    if (this.#allowance < 1) throw new TacetError('OVERLOADED', 'Too many offers are being asked for. Try again soon.');
    this.#allowance -= 1;
  }
}
