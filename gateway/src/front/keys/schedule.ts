import { randomInt } from 'node:crypto';
import { DataKey } from '@tacet/runtime/files';
import { base64url, decodeUtf8, utf8 } from '@tacet/shared/bytes';
import type { CellShape } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { Identity } from '../../state/identity.ts';
import { NEVER } from '../../store/index.ts';
import type { Store } from '../../store/store.ts';
import { type Seal, SealFolder, type SealName } from './seals.ts';

export interface HeldTokenKey {
  readonly scope: string;
  /** SubjectPublicKeyInfo, as published. */
  readonly publicKey: Uint8Array;
  /** PKCS #8. An outside issuer's key has none. */
  readonly privateKey?: Uint8Array;
}

/** A key period with its secrets. */
export interface HeldPeriod {
  readonly start: number;
  readonly end: number;
  readonly generation: number;
  readonly cell: CellShape;
  readonly keyId: number;
  /** X25519 if absent, as in version 1. */
  readonly kemId?: number | undefined;
  readonly secretKey: Uint8Array;
  readonly tokenKeys: readonly HeldTokenKey[];
}

/** A voucher period with its secrets. */
export interface HeldVoucherPeriod {
  readonly start: number;
  readonly end: number;
  readonly generation: number;
  /** How many key periods it lasts, and so how many quotas an account may draw in it. */
  readonly keyPeriods: number;
  /** Scope by scope, and within a scope in the order of `VOUCHER_VALUES`. */
  readonly tokenKeys: readonly HeldTokenKey[];
}

/** All of a gateway's short-lived keys. It is one entry in the store, so that nodes agree by compare-and-set. */
export interface Schedule {
  readonly generation: number;
  readonly nextKeyId: number;
  readonly periods: readonly HeldPeriod[];
  readonly voucherPeriods?: readonly HeldVoucherPeriod[];
}

export interface KeyState {
  readonly store: Store;
  readonly identity: Identity;
  /** This node's own folder. */
  readonly data: string;
}

/** A schedule as anyone with the identity key can read it. */
export interface ListedSchedule extends Pick<Schedule, 'generation' | 'nextKeyId'> {
  readonly periods: readonly Omit<HeldPeriod, 'secretKey'>[];
  /** Without their private keys. */
  readonly voucherPeriods?: readonly HeldVoucherPeriod[];
}

/** The entry in the store, and its bytes, which a change to it must still find there. */
export interface StoredSchedule {
  readonly schedule: ListedSchedule;
  readonly bytes: Uint8Array | undefined;
  /** The whole schedule, sealed. Absent while there are no keys, and in version 1, where `schedule` has them. */
  readonly seal?: (SealName & { readonly sealed: string }) | undefined;
}

const SECRET_MEMBERS = ['secretKey', 'privateKey'];
const SEAL_CONTEXT = 'keys/schedule';

/** The generation follows the clock, so it rises even when a gateway has lost its store. */
export function retired(schedule: ListedSchedule | undefined, now: number): Schedule {
  const generation = Math.max((schedule?.generation ?? 0) + 1, Math.floor(now / 1000));
  return { generation, nextKeyId: schedule?.nextKeyId ?? randomInt(256), periods: [] };
}

export async function readSchedule({ store, identity }: KeyState): Promise<StoredSchedule> {
  const bytes = await store.get('keys', 'schedule');
  if (!bytes) return { schedule: retired(undefined, Date.now()), bytes };
  const { version, seal, ...schedule } = decode<ListedSchedule & Pick<StoredSchedule, 'seal'> & { version: number }>(
    identity.unwrap(bytes),
  );
  if (version !== 1 && version !== 2) {
    throw new TacetError('STORE_VERSION', 'The keys come from a later version of tacet. Upgrade this one.');
  }
  return { schedule, bytes, seal };
}

/** The schedule with its private keys, unless it takes another seal than this. */
export function openSchedule(stored: StoredSchedule, seal: Seal | undefined): Schedule | undefined {
  if (!stored.seal) return stored.schedule as Schedule;
  const text = seal && new DataKey(seal.secret).open(Buffer.from(stored.seal.sealed, 'base64url'), SEAL_CONTEXT);
  return text && decode<Schedule>(text);
}

/** False if another writer came first. Without a seal no private key is kept. */
export async function writeSchedule(
  { store, identity }: KeyState,
  read: StoredSchedule,
  next: Schedule,
  seal?: Seal,
): Promise<boolean> {
  const sealed = seal && {
    chain: seal.chain,
    step: seal.step,
    sealed: new DataKey(seal.secret).seal(encode(next, []), SEAL_CONTEXT),
  };
  const bytes = identity.wrap(encode({ version: 2, ...next, seal: sealed }, SECRET_MEMBERS));
  if (read.bytes) return store.replace('keys', 'schedule', read.bytes, bytes, NEVER);
  return (await store.putIfAbsent('keys', 'schedule', bytes, NEVER)) === undefined;
}

/** JSON, with bytes in base64url. */
function encode(value: object, leftOut: readonly string[]): Uint8Array {
  return utf8(
    JSON.stringify(value, function (this: Record<string, unknown>, name, member) {
      // A Buffer has turned itself into JSON before it gets here as `member`.
      const own = this[name];
      if (leftOut.includes(name)) return undefined;
      return own instanceof Uint8Array ? base64url(own) : member;
    }),
  );
}

function decode<T>(bytes: Uint8Array): T {
  return JSON.parse(decodeUtf8(bytes), (name, member) =>
    name === 'publicKey' || SECRET_MEMBERS.includes(name) ? Buffer.from(member, 'base64url') : member,
  );
}

/** Erases every key now, with the seals in this folder. Running nodes notice within a second, erase theirs and make new keys. */
export async function retireKeys(state: KeyState): Promise<void> {
  const folder = new SealFolder(state.data);
  for (;;) {
    const read = await readSchedule(state);
    // Listed first, since a running gateway makes a new seal as soon as it sees the write.
    const seals = await folder.names();
    if (await writeSchedule(state, read, retired(read.schedule, Date.now()))) return folder.erase(seals);
  }
}
