import { equalBytes } from '@tacet/shared/bytes';
import { checkName } from './backend.ts';
import { type Cipher, OWNER_KEY } from './cipher.ts';
import type { DumpPiece, Expiry, LogEntry, LogLimits, LogPiece, Store, Table } from './store.ts';

/** Keeps the contract on top of a store that sees no names and no content. */
export class EncryptedStore implements Store {
  readonly fleet: boolean;
  readonly #inner: Store;
  readonly #cipher: Cipher;

  constructor(inner: Store, cipher: Cipher) {
    this.fleet = inner.fleet;
    this.#inner = inner;
    this.#cipher = cipher;
  }

  #storedKey(table: Table, key: string): string {
    return this.#cipher.storedKey(table, checkName(key));
  }

  async get(table: Table, key: string): Promise<Uint8Array | undefined> {
    const stored = this.#storedKey(table, key);
    const value = await this.#inner.get(table, stored);
    return value && this.#cipher.open(table, { key: stored, value }).value;
  }

  async put(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<void> {
    const sealed = this.#cipher.seal(table, checkName(key), value);
    await this.#inner.put(table, sealed.key, sealed.value, expiry);
  }

  async putIfAbsent(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<Uint8Array | undefined> {
    const sealed = this.#cipher.seal(table, checkName(key), value);
    const found = await this.#inner.putIfAbsent(table, sealed.key, sealed.value, expiry);
    return found && this.#cipher.open(table, { key: sealed.key, value: found }).value;
  }

  async replace(table: Table, key: string, expected: Uint8Array, value: Uint8Array, expiry: Expiry): Promise<boolean> {
    const sealed = this.#cipher.seal(table, checkName(key), value);
    // Equal values are sealed differently, so a writer who came between may have left what is expected.
    for (;;) {
      const found = await this.#inner.get(table, sealed.key);
      if (!found || !equalBytes(this.#cipher.open(table, { key: sealed.key, value: found }).value, expected))
        return false;
      if (await this.#inner.replace(table, sealed.key, found, sealed.value, expiry)) return true;
    }
  }

  async delete(table: Table, key: string): Promise<void> {
    await this.#inner.delete(table, this.#storedKey(table, key));
  }

  async *entries(table: Table): AsyncIterable<{ key: string; value: Uint8Array; expiry: Expiry }> {
    for await (const entry of this.#inner.entries(table)) {
      if (table !== 'settings' || entry.key !== OWNER_KEY) yield { ...entry, ...this.#cipher.open(table, entry) };
    }
  }

  append(log: string, value: Uint8Array, limits: LogLimits): Promise<number | undefined> {
    return this.#inner.append(log, this.#cipher.sealItem(log, value), limits);
  }

  async read(log: string, offset: number, maxBytes: number): Promise<LogEntry[]> {
    const entries = await this.#inner.read(log, offset, maxBytes);
    return entries.map((entry) => ({ ...entry, value: this.#cipher.openItem(log, entry.value) }));
  }

  trim(log: string, offset: number): Promise<void> {
    return this.#inner.trim(log, offset);
  }

  startLog(start: LogPiece): Promise<number> {
    return this.#inner.startLog(start);
  }

  async *dump(tables: readonly Table[]): AsyncIterable<DumpPiece> {
    for await (const piece of this.#inner.dump(tables)) {
      if ('first' in piece) yield piece;
      else if ('log' in piece) yield { ...piece, value: this.#cipher.openItem(piece.log, piece.value) };
      else if (piece.table !== 'settings' || piece.key !== OWNER_KEY) {
        yield { ...piece, ...this.#cipher.open(piece.table, piece) };
      }
    }
  }

  publish(channel: string, message: Uint8Array): Promise<boolean> {
    return this.#inner.publish(channel, message);
  }

  subscribe(channel: string, listener: (message: Uint8Array) => void): Promise<() => void> {
    return this.#inner.subscribe(channel, listener);
  }

  ping(): Promise<void> {
    return this.#inner.ping();
  }

  close(): Promise<void> {
    return this.#inner.close();
  }
}
