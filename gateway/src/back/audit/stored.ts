/** Records as the store keeps them: in one of its logs, whose offsets give every node the same order. */
import { loggedDigest } from '@tacet/ca2a/records';
import { TacetError } from '@tacet/shared/errors';
import { NEVER, type Store } from '../../store/store.ts';

const RECORDS = 'records';
// Each record carries its own expiry. A log that expired would start its offsets again.
const LIMITS = { entries: Number.POSITIVE_INFINITY, bytes: Number.POSITIVE_INFINITY, expiry: NEVER };
const PAGE_BYTES = 256 * 1024;
const TRIMMED_AT_ONCE = 1000;
/** Where each field of a stored record starts. Byte 0 is the format's version. */
const At = { keptAt: 1, expiry: 9, digest: 17, body: 49 } as const;

export interface StoredRecord {
  readonly offset: number;
  readonly keptAt: number;
  readonly expiry: number;
  /** What the record log commits to. */
  readonly digest: Buffer;
  /** JSON. */
  readonly body: Buffer;
}

/** Resolves to the record's offset. */
export async function storeRecord(store: Store, record: object, body: Uint8Array, expiry: number): Promise<number> {
  const value = Buffer.allocUnsafe(At.body + body.length);
  value[0] = 1;
  value.writeDoubleBE(Date.now(), At.keptAt);
  value.writeDoubleBE(expiry, At.expiry);
  value.set(loggedDigest(record), At.digest);
  value.set(body, At.body);
  return (await store.append(RECORDS, value, LIMITS)) as number;
}

/** From the offset `from`, or the first that is left, up to but not including `to`. */
export async function* storedRecords(
  store: Store,
  from = 0,
  to = Number.POSITIVE_INFINITY,
): AsyncGenerator<StoredRecord> {
  for (let next = from; next < to; ) {
    // A short range is not worth a whole page.
    const page = await store.read(RECORDS, next, Math.min(PAGE_BYTES, (to - next) * 4096));
    if (page.length === 0) return;
    for (const { offset, value } of page) {
      if (offset >= to) return;
      if (value[0] !== 1) {
        throw new TacetError('STORE_VERSION', 'The records come from a later version of tacet. Upgrade this one.');
      }
      const bytes = Buffer.from(value.buffer, value.byteOffset, value.length);
      const [keptAt, expiry] = [bytes.readDoubleBE(At.keptAt), bytes.readDoubleBE(At.expiry)];
      yield { offset, keptAt, expiry, digest: bytes.subarray(At.digest, At.body), body: bytes.subarray(At.body) };
      next = offset + 1;
    }
  }
}

/** Nothing if there is no record. */
export async function firstOffset(store: Store): Promise<number | undefined> {
  return (await store.read(RECORDS, 0, 1))[0]?.offset;
}

/** Trims a few at a time, since Redis serves nobody else during a trim. */
export async function dropRecords(store: Store, before: number, signal: AbortSignal): Promise<void> {
  for (let at = (await firstOffset(store)) ?? before; at < before && !signal.aborted; at += TRIMMED_AT_ONCE) {
    await store.trim(RECORDS, Math.min(before, at + TRIMMED_AT_ONCE));
  }
}

/** The records that were stored before there was a record log. They are in a table, and in no leaf. */
export async function* unloggedRecords(store: Store): AsyncGenerator<object> {
  for await (const { value } of store.entries('records')) yield JSON.parse(Buffer.from(value).toString());
}

/** Every record that has not expired, oldest first. */
export async function* readRecords(store: Store): AsyncIterable<object> {
  yield* unloggedRecords(store);
  for await (const { body, expiry } of storedRecords(store)) if (expiry > Date.now()) yield JSON.parse(body.toString());
}
