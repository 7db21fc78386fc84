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
