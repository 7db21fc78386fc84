import { setTimeout as sleep } from 'node:timers/promises';
import { faultOf } from '@tacet/runtime/log';
import { formatInterval, type Interval, IntervalTree, LOG_SLACK_MS, parseInterval } from '@tacet/shared/tlog';
import { Chore, type Leaf, type LogParts, PublicLog, type Snapshot } from '../../transparency/index.ts';
import { type AuditConfig, DEFAULT_INTERVAL_MS, DEFAULT_RETENTION_MS } from './settings.ts';
import { dropRecords, storedRecords } from './stored.ts';

/** Expired records stay this long, so that an export that has begun can finish. */
const GRACE_MS = 3_600_000;
const MAX_SET_BACK_MS = 5 * 60_000;

/** Where the next interval starts: in time, and among the stored records. */
export interface Cursor {
  readonly time: number;
  readonly offset: number;
}

export interface RecordLogParts extends LogParts {
  readonly identity: LogParts['identity'] & { derive(label: string): Uint8Array };
  readonly config: LogParts['config'] & AuditConfig;
}

/** All that reading the record log takes. */
export type RecordLogOwner = Pick<RecordLogParts, 'store' | 'identity'>;

/** An interval, and the offsets of its records. */
export function intervalIn([entry, from = 0, to = 0]: Leaf): Interval & { entry: string; from: number; to: number } {
  return { ...parseInterval(entry), entry, from, to };
}

export const saltOf = ({ identity }: Pick<RecordLogParts, 'identity'>, log: Snapshot, index: number): Uint8Array =>
  identity.derive(`record log ${log.name.series} ${index}`);

/** Adds a leaf for each interval, busy or idle, and drops the records that have expired. Every node of a fleet tries. */
export class RecordLog {
  /** Every record below this offset is in a leaf. */
  sealed = 0;
  readonly #parts: RecordLogParts;
  readonly #intervalMs: number;
  readonly #retentionMs: number;
  readonly #log: PublicLog<Cursor>;
  readonly #sealing: Chore;
  readonly #expiring: Chore;
  /** The end of the last leaf that this node tried to add. */
  #caughtUpTo = 0;

  /** The log exists once this resolves, so no record is older than its first interval. */
  static async open(parts: RecordLogParts): Promise<RecordLog> {
    const log = new RecordLog(parts);
    log.sealed = (await log.#log.read()).head.state.offset;
    if (log.#intervalMs > 0) void log.#sealing.run();
    void log.#expiring.run();
    return log;
  }

  private constructor(parts: RecordLogParts) {
    this.#parts = parts;
    this.#intervalMs = parts.config.logInterval ?? DEFAULT_INTERVAL_MS;
    this.#retentionMs = parts.config.recordRetention ?? DEFAULT_RETENTION_MS;
    this.#log = new PublicLog<Cursor>(parts, {
      kind: 'records',
      // A store that was lost whole leaves no sign, so no two starts from nothing share a name.
      firstSeries: Date.now,
      begin: (earlier) => ({ time: Math.min(earlier?.time ?? Date.now(), Date.now()), offset: earlier?.offset ?? 0 }),
    });
    const report = (what: string) => (error: unknown) => parts.logger.error(faultOf(error), `${what}; trying again`);
    this.#sealing = new Chore((signal) => this.#seal(signal), report('Cannot add to the record log'));
    this.#expiring = new Chore((signal) => this.#expire(signal), report('Cannot drop expired records'));
  }

  async close(): Promise<void> {
    await Promise.all([this.#sealing.close(), this.#expiring.close(), this.#log.close()]);
  }

  async #seal(signal: AbortSignal): Promise<void> {
    const length = this.#intervalMs;
    const log = await this.#log.writable(signal);
    const { time: start, offset } = log.head.state;
    this.sealed = offset;
    const now = Date.now();
    if (start > now + MAX_SET_BACK_MS) {
      await this.#log.restart(log, 'The clock has gone back');
      return this.#sealing.runIn(length);
    }
    const next = (Math.floor(start / length) + 1) * length;
    if (now < next) {
      void this.#log.spread();
      return this.#sealing.runIn(Math.min(next - now, length));
    }
    // After a stop: one leaf for the interval that was open, and one for all the time since.
    const resumed = log.size > 0 && now - start > 3 * length && this.#caughtUpTo === start;
    const end = resumed ? Math.floor(now / length) * length : next;
    this.#caughtUpTo = end;
    const { leaf, cursor } = await this.#leafFor(log, end, signal);
    // The leaf appears at a fixed time. If it came when the hashing ended, that would show how many records there were.
    await sleep(Math.min(length, Math.max(0, end + length / 4 - Date.now())), undefined, { signal, ref: false });
    await log.append(leaf, cursor);
    this.#sealing.runIn(0);
  }

  async #leafFor(log: Snapshot<Cursor>, end: number, signal: AbortSignal): Promise<{ leaf: Leaf; cursor: Cursor }> {
    const { time: start, offset } = log.head.state;
    const tree = new IntervalTree(saltOf(this.#parts, log, log.size));
    let to = offset;
    for await (const record of storedRecords(this.#parts.store, offset)) {
      signal.throwIfAborted();
      // One from a clock that is far ahead must not hold up those behind it.
      if (record.keptAt >= end && record.keptAt < Date.now() + LOG_SLACK_MS / 2) break;
      tree.push(record.digest);
      to = record.offset + 1;
    }
    const entry = formatInterval({ start, end, expires: end + this.#retentionMs, ...tree.finish() });
    return { leaf: [entry, to - tree.count, to], cursor: { time: end, offset: to } };
  }

  async #expire(signal: AbortSignal): Promise<void> {
    const { store } = this.#parts;
    const graceMs = Math.min(GRACE_MS, this.#retentionMs);
    // Whole intervals go at once, since one that lacked a record could not be verified.
    const log = await this.#log.read();
    const before = Date.now() - this.#retentionMs - graceMs;
    const kept = await log.search((leaf) => intervalIn(leaf).end > before);
    const limit = kept < log.size ? intervalIn(await log.leaf(kept)).from : log.head.state.offset;
    // Records of an earlier series, and those stored while logging is off, are in none of these leaves.
    const loose = this.#intervalMs === 0 && kept === log.size ? Number.POSITIVE_INFINITY : limit;
    let upTo = kept > 0 ? intervalIn(await log.leaf(kept - 1)).to : 0;
    for await (const { offset, keptAt } of storedRecords(store, upTo, loose)) {
      if (keptAt > before - (kept > 0 ? 0 : graceMs) || signal.aborted) break;
      upTo = offset + 1;
    }
    await dropRecords(store, upTo, signal);
    this.#expiring.runIn(Math.min(graceMs, 60_000));
  }
}
