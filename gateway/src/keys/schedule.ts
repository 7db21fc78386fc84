import { randomInt } from 'node:crypto';
import { utf8 } from '@tacet/shared/bytes';
import type { CellShape } from '@tacet/shared/directory';
import type { GatewayState } from '../state/index.ts';
import { parseStored } from '../state/stored.ts';
import { NEVER } from '../store/index.ts';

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

export type KeyState = Pick<GatewayState, 'store' | 'identity'>;

/** A schedule, and the stored bytes that a change to it must still find there. */
export interface StoredSchedule {
  readonly schedule: Schedule;
  readonly bytes: Uint8Array | undefined;
}

/** The generation follows the clock, so it rises even when a gateway has lost its store. */
export function retired(schedule: Schedule | undefined, now: number): Schedule {
  const generation = Math.max((schedule?.generation ?? 0) + 1, Math.floor(now / 1000));
  return { generation, nextKeyId: schedule?.nextKeyId ?? randomInt(256), periods: [] };
}

export async function readSchedule({ store, identity }: KeyState): Promise<StoredSchedule> {
  const bytes = await store.get('keys', 'schedule');
  if (!bytes) return { schedule: retired(undefined, Date.now()), bytes };
  const stored = parseStored<Schedule>(identity.unwrap(bytes), 'The keys');
  return { schedule: recode(stored, (text) => Buffer.from(text as string, 'base64url')) as Schedule, bytes };
}

/** False if another writer came first. */
export async function writeSchedule(
  { store, identity }: KeyState,
  read: StoredSchedule,
  next: Schedule,
): Promise<boolean> {
  const text = JSON.stringify({
    version: 1,
    ...recode(next, (key) => Buffer.from(key as Uint8Array).toString('base64url')),
  });
  const bytes = identity.wrap(utf8(text));
  if (read.bytes) return store.replace('keys', 'schedule', read.bytes, bytes, NEVER);
  return (await store.putIfAbsent('keys', 'schedule', bytes, NEVER)) === undefined;
}

/** Applies `convert` to every key. */
function recode(schedule: Schedule, convert: (key: unknown) => unknown): object {
  const recodeKeys = ({ tokenKeys }: Pick<HeldPeriod, 'tokenKeys'>): object[] =>
    tokenKeys.map(({ scope, publicKey, privateKey }) => ({
      scope,
      publicKey: convert(publicKey),
      ...(privateKey && { privateKey: convert(privateKey) }),
    }));
  const periods = schedule.periods.map((period) => ({
    ...period,
    secretKey: convert(period.secretKey),
    tokenKeys: recodeKeys(period),
  }));
  const voucherPeriods = schedule.voucherPeriods?.map((period) => ({ ...period, tokenKeys: recodeKeys(period) }));
  return { ...schedule, periods, voucherPeriods };
}

/** Erases every key now. Running nodes notice within a second, and make new ones. */
export async function retireKeys(state: KeyState): Promise<void> {
  for (;;) {
    const read = await readSchedule(state);
    if (await writeSchedule(state, read, retired(read.schedule, Date.now()))) return;
  }
}
