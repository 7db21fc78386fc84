import { createHmac } from 'node:crypto';
import type { DataKey } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import type { Table } from './store.ts';

/** These hold only random values and their hashes, or what their owner has encrypted already. */
const AS_WRITTEN: ReadonlySet<Table> = new Set(['markers', 'spent', 'keys']);
/** No key of format 1 starts so, which lets a conversion that was cut short go on. */
const HASHED = '#';
const COUNTER = /^-?\d{1,20}$/;

/** Whose store this is: the identity's public key. It is read before any key is trusted, so it is in the clear. */
export const OWNER_KEY = 'identity';

const text = (bytes: Uint8Array): string => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString();
const isCounter = (value: Uint8Array): boolean => value.length <= 21 && COUNTER.test(text(value));

export interface CipherEntry {
  readonly key: string;
  readonly value: Uint8Array;
}

/**
 * What format 2 makes of an entry. Its key becomes a keyed hash, since a plain hash of a name can be guessed, and its
 * value becomes the sealed `key ‖ 0 ‖ value`. The counters of format 1 stay decimal text, under their hashed keys.
 */
export class Cipher {
  readonly #key: DataKey;
  readonly #hashKey: Uint8Array;

  constructor(key: DataKey) {
    this.#key = key;
    this.#hashKey = key.derive('names');
  }

  /** A record's key is a time and a random number, and gives the order of records. */
  storedKey(table: Table, key: string): string {
    if (AS_WRITTEN.has(table) || table === 'records') return key;
    return HASHED + createHmac('sha256', this.#hashKey).update(`${table}/${key}`).digest('base64url').slice(0, 32);
  }

  seal(table: Table, key: string, value: Uint8Array): CipherEntry {
    const stored = this.storedKey(table, key);
    if (AS_WRITTEN.has(table) || (table === 'quotas' && isCounter(value))) return { key: stored, value };
    return {
      key: stored,
      value: this.#key.seal(Buffer.concat([Buffer.from(`${key}\0`), value]), `${table}/${stored}`),
    };
  }

  /** A counter keeps its stored key, since nothing holds the other. */
  open(table: Table, stored: CipherEntry): CipherEntry {
    if (AS_WRITTEN.has(table) || isCounter(stored.value)) return stored;
    const plain = this.#key.open(stored.value, `${table}/${stored.key}`) ?? damaged(table);
    const end = plain.indexOf(0);
    return { key: plain.toString('latin1', 0, end), value: plain.subarray(end + 1) };
  }

  /** Whether an entry is as format 1 wrote it, and must change for format 2. */
  needsSealing(table: Table, { key, value }: CipherEntry): boolean {
    if (AS_WRITTEN.has(table) || (table === 'settings' && key === OWNER_KEY)) return false;
    return table === 'records' ? !this.#key.open(value, `${table}/${key}`) : !key.startsWith(HASHED);
  }

  sealItem(log: string, value: Uint8Array): Buffer {
    return this.#key.seal(value, `log/${log}`);
  }

  openItem(log: string, value: Uint8Array): Buffer {
    return this.#key.open(value, `log/${log}`) ?? damaged('a log');
  }

  isSealedItem(log: string, value: Uint8Array): boolean {
    return this.#key.open(value, `log/${log}`) !== undefined;
  }
}

function damaged(where: string): never {
  throw new TacetError('STORE_DAMAGED', `An entry in ${where} of the gateway's store is damaged. Restore a backup.`);
}
