import { hash } from 'node:crypto';
import { TacetError } from '@tacet/shared/errors';
import type { Store } from '../../store/store.ts';

const FORMAT = '1';
const DAY_MS = 86_400_000;
/** Counted from an id's last use. */
const CLAIM_DAYS = 90;

/** Whose ids these are: an agent, or all the names of one agent, and for tasks the tenant. */
export interface Realm {
  readonly agent: string;
  readonly tenant: string;
}

export function taskKey({ agent, tenant }: Realm, id: string): string {
  return keyOf('task', agent, tenant, id);
}

/**
 * A caller may choose a context's id, so every spelling that an agent might take for the same context has one key:
 * databases ignore case and trailing spaces, UUID parsers ignore dashes, and an agent may ignore the tenant.
 */
export function contextKey({ agent }: Realm, id: string): string {
  const folded = id.normalize('NFKD').replace(/\p{M}/gu, '').toLowerCase().trim();
  const digits = folded.replace(/^urn:uuid:|[{}-]/g, '');
  return keyOf('context', agent, /^[\da-f]{32}$/.test(digits) ? digits : folded);
}

export function messageKey({ agent }: Realm, id: string): string {
  return keyOf('message', agent, id);
}

function keyOf(...parts: string[]): string {
  return hash('sha256', JSON.stringify(parts), 'base64url');
}

/** Which claim each id is bound to. Both are stored only as hashes, and the first writer wins. */
export class ClaimLedger {
  readonly #store: Store;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Whether the id is bound to one of these claim hashes. Undefined if it is bound to none at all. */
  async holds(key: string, hashes: readonly string[]): Promise<boolean | undefined> {
    const entry = await this.#store.get('claims', key);
    return entry && this.#matches(key, entry, hashes);
  }

  /** Binds a free id to the first of these claim hashes. Resolves to whether the id is now bound to one of them. */
  async take(key: string, hashes: readonly string[]): Promise<boolean> {
    const entry = await this.#store.putIfAbsent('claims', key, ...entryOf(hashes[0] as string));
    return entry === undefined || this.#matches(key, entry, hashes);
  }

  async #matches(key: string, entry: Uint8Array, hashes: readonly string[]): Promise<boolean> {
    const [format, bound = '', day] = Buffer.from(entry).toString().split(' ');
    if (format !== FORMAT) {
      throw new TacetError('STORE_VERSION', 'A claim was stored by a later version of tacet. Upgrade this gateway.');
    }
    if (!hashes.includes(bound)) return false;
    if (Number(day) < today()) await this.#store.replace('claims', key, entry, ...entryOf(bound));
    return true;
  }
}

// Whole days, so that use costs one write a day and the store keeps no record of when a call was made.
function entryOf(claimHash: string): [value: Uint8Array, expiry: number] {
  const day = today();
  return [Buffer.from(`${FORMAT} ${claimHash} ${day}`), (day + 1 + CLAIM_DAYS) * DAY_MS];
}

function today(): number {
  return Math.floor(Date.now() / DAY_MS);
}
