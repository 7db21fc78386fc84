import { createHash } from 'node:crypto';
import { concat, decodeUtf8, utf8 } from '@tacet/shared/bytes';
import type { Store } from '../store/store.ts';
import type { AccountRecord } from './accounts.ts';
import type { LiveKey } from './keys.ts';
import { LINGER_MS } from './spend.ts';

/** What one account may draw under one key. Retiring the key kills the tokens, and so starts the count afresh. */
export class Quota {
  readonly #store: Store;
  readonly #limit: number;
  readonly #counter: string;
  readonly #expiry: number;

  constructor(store: Store, account: AccountRecord, { key, period }: LiveKey) {
    this.#store = store;
    this.#limit = account.quota;
    this.#counter = `1/${account.id}/${Buffer.from(key.id.subarray(0, 12)).toString('base64url')}`;
    this.#expiry = period.end + LINGER_MS;
  }

  async remaining(): Promise<number> {
    return Math.max(0, this.#limit - (await this.#read(this.#counter)));
  }

  /**
   * Signs as many of the messages as the quota allows, in order. The charge follows the signing, so a fault costs
   * nothing. A batch whose answer was lost can be sent again for free, since it yields the same signatures.
   */
  async draw(messages: Uint8Array[], sign: (messages: Uint8Array[]) => Promise<Uint8Array[]>): Promise<Uint8Array[]> {
    const receipt = `${this.#counter}/${createHash('sha256').update(concat(messages)).digest('base64url')}`;
    const paid = await this.#read(receipt);
    const allowed = paid || (await this.remaining());
    if (allowed === 0) return [];
    const signatures = await sign(messages.slice(0, allowed));
    if (paid) return signatures;

    const charged = await this.#charge(signatures.length);
    if (charged > 0) await this.#store.put('quotas', receipt, utf8(String(charged)), this.#expiry);
    return signatures.slice(0, charged);
  }

  /** Other requests may have drawn meanwhile; then this one gets what they left. */
  async #charge(wanted: number): Promise<number> {
    let amount = wanted;
    while (amount > 0 && !(await this.#store.addWithin('quotas', this.#counter, amount, this.#limit, this.#expiry))) {
      amount = Math.min(amount - 1, await this.remaining());
    }
    return amount;
  }

  async #read(key: string): Promise<number> {
    const value = await this.#store.get('quotas', key);
    return value ? Number(decodeUtf8(value)) : 0;
  }
}
