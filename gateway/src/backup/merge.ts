/**
 * A restore adds what the store lacks, and takes nothing back. Whatever of the store has survived is at least as new as the
 * backup, and may hold a revocation, a claim or a published leaf that must not be undone.
 */
import { equalBytes } from '@tacet/shared/bytes';
import { hasCode } from '@tacet/shared/errors';
import { logOf } from '../back/mailboxes/mailboxes.ts';
import { isNameKey, restoreAccount } from '../front/tokens/account-record.ts';
import { AUDIT_QUEUE } from '../store/redis-layout.ts';
import type { DumpPiece, EntryPiece, ItemPiece, LogPiece, Store } from '../store/store.ts';
import { isLogPart } from '../transparency/stored.ts';

/** A log that is being restored. */
interface OpenLog extends LogPiece {
  /** `queue` takes its items in any place, `exact` only at their offsets, and `skip` has what it should have. */
  readonly placement: 'queue' | 'exact' | 'skip';
  /** The offset that the store gives next. */
  next: number;
  /** Whether the store's log is a beginning of the backup's. */
  continues: boolean;
}

export class Merge {
  /** Entries and items that the store lacked. */
  restored = 0;
  /** Items whose places in a log the store has given to others. */
  leftOut = 0;
  readonly #store: Store;
  readonly #fresh: boolean;
  /**
   * A reader may be past a restored mailbox's end, and would miss what is posted next. So its offsets start afresh, above
   * any that it can have had, and within the 15 digits that a read allows.
   */
  readonly #mailboxStart = Date.now() * 100;
  #log: OpenLog | undefined;

  /** `fresh` says that no server has used the store. */
  constructor(store: Store, fresh: boolean) {
    this.#store = store;
    this.#fresh = fresh;
  }

  async add(pieces: readonly DumpPiece[]): Promise<void> {
    await Promise.all(pieces.map((piece) => ('table' in piece ? this.#addEntry(piece) : undefined)));
    const items: ItemPiece[] = [];
    for (const piece of pieces) {
      if ('offset' in piece) items.push(piece);
      if (!('first' in piece)) continue;
      await this.#addItems(items.splice(0));
      this.#log = await this.#openLog(piece);
    }
    await this.#addItems(items);
  }

  async #addEntry(entry: EntryPiece): Promise<void> {
    const [store, { table, key, value, expiry }] = [this.#store, entry];
    // One history's head or cosignatures, among another's tiles, would make a tree that never was.
    if (expiry <= Date.now() || (table === 'logs' && !this.#fresh && !isLogPart(key))) return;
    await store.get(table, key).catch((error) => {
      if (!hasCode(error, 'STORE_DAMAGED')) throw error;
      return store.delete(table, key);
    });
    if (table === 'mailboxes' && !(await store.get(table, key))) {
      await store.startLog({ log: logOf(key), first: this.#mailboxStart, expiry });
    }
    const taken =
      table === 'accounts' && isNameKey(key)
        ? await restoreAccount(store, key, value)
        : (await store.putIfAbsent(table, key, value, expiry)) === undefined;
    if (taken) this.restored++;
  }

  async #openLog(piece: LogPiece): Promise<OpenLog> {
    const log = { ...piece, next: 0, continues: false };
    if (piece.expiry <= Date.now()) return { ...log, placement: 'skip' };
    // The webhook is promised each record at least once, under a key by which it knows a repeat.
    if (piece.log === AUDIT_QUEUE.name) return { ...log, placement: 'queue' };
    if (piece.log.startsWith(logOf(''))) {
      const next = await this.#store.startLog({ ...piece, first: this.#mailboxStart });
      return { ...log, placement: next === this.#mailboxStart ? 'queue' : 'skip' };
    }
    const next = await this.#store.startLog(piece);
    return { ...log, placement: 'exact', next, continues: next === piece.first };
  }

  async #addItems(items: readonly ItemPiece[]): Promise<void> {
    const [store, log] = [this.#store, this.#log];
    if (!log || log.placement === 'skip') return;
    const limits = { entries: Number.POSITIVE_INFINITY, bytes: Number.POSITIVE_INFINITY, expiry: log.expiry };
    // One connection or one transaction carries these, so they keep their order.
    const append = (values: readonly Uint8Array[]): Promise<unknown> =>
      Promise.all(values.map((value) => store.append(log.log, value, limits)));
    const lacking = log.placement === 'queue' ? items : await this.#lacking(log, items);
    const values: Uint8Array[] = [];
    for (const { offset, value } of lacking) {
      if (log.placement === 'exact' && offset > log.next) {
        // The log was trimmed up to here while the backup was reading it.
        await append(values.splice(0));
        for (; log.next < offset; log.next++) await append([new Uint8Array()]);
        await store.trim(log.log, offset);
      }
      values.push(value);
      log.next++;
    }
    await append(values);
    this.restored += lacking.length;
  }

  /** The items that carry on from the store's log. It counts those that cannot. */
  async #lacking(log: OpenLog, items: readonly ItemPiece[]): Promise<readonly ItemPiece[]> {
    const [known, later] = [
      items.filter(({ offset }) => offset < log.next),
      items.filter(({ offset }) => offset >= log.next),
    ];
    const held = await Promise.all(known.map(({ offset }) => this.#store.read(log.log, offset, 0)));
    for (const [index, { offset, value }] of known.entries()) {
      const [item] = held[index] ?? [];
      if (item?.offset !== offset) continue;
      log.continues = equalBytes(item.value, value);
      if (!log.continues) this.leftOut++;
    }
    if (log.continues) return later;
    this.leftOut += later.length;
    return [];
  }
}
