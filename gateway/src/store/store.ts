import { decodeUtf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';

/** The kinds of state. A table's name is part of the stored format. */
export const TABLES = [
  'keys',
  'markers',
  'spent',
  'accounts',
  'quotas',
  'claims',
  'mailboxes',
  'challenges',
  'records',
  'settings',
  'logs',
] as const;
export type Table = (typeof TABLES)[number];

/** Unix milliseconds after which an entry is gone. `NEVER` is for what an operator adds and removes by hand. */
export type Expiry = number;
export const NEVER: Expiry = Number.POSITIVE_INFINITY;

export interface LogEntry {
  /** Counts from 0 in the order of appending, without holes. */
  readonly offset: number;
  readonly value: Uint8Array;
}

export interface LogLimits {
  /** Both count only entries that have not been trimmed, and `bytes` counts them as stored. */
  readonly entries: number;
  readonly bytes: number;
  /** Applies to the whole log, and replaces its earlier expiry. */
  readonly expiry: Expiry;
}

/** A log that holds the offsets from `first` up to, but not including, `next`. */
export interface LogSpan {
  readonly log: string;
  readonly first: number;
  readonly next: number;
  readonly expiry: Expiry;
}

export interface EntryPiece {
  readonly table: Table;
  readonly key: string;
  readonly value: Uint8Array;
  readonly expiry: Expiry;
}
export type LogPiece = Omit<LogSpan, 'next'>;
export type ItemPiece = LogEntry & { readonly log: string };
/** A part of a dump: a table's entry, the start of a log, or an item of the log that started last. */
export type DumpPiece = EntryPiece | LogPiece | ItemPiece;

/**
 * All of a gateway's shared state. Each write is atomic across nodes and processes, and durable once it resolves.
 * A store that is down or full rejects promptly with the code `STORE_UNAVAILABLE`; it never queues.
 * Keys and log names are printable ASCII of at most 256 characters.
 */
export interface Store {
  /** Whether other gateway nodes may be using the same state. */
  readonly fleet: boolean;

  get(table: Table, key: string): Promise<Uint8Array | undefined>;
  put(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<void>;
  /** First writer wins. Resolves to nothing if this write won, else to the value that is there. */
  putIfAbsent(table: Table, key: string, value: Uint8Array, expiry: Expiry): Promise<Uint8Array | undefined>;
  /** Writes only if the entry holds `expected`. */
  replace(table: Table, key: string, expected: Uint8Array, value: Uint8Array, expiry: Expiry): Promise<boolean>;
  delete(table: Table, key: string): Promise<void>;
  /**
   * Every live entry. `keys` and `records` come in the order of their keys, and the others in no set order.
   * Listing any but those two, `accounts` and `settings` walks the whole of a Redis.
   */
  entries(table: Table): AsyncIterable<{ key: string; value: Uint8Array; expiry: Expiry }>;

  /** Resolves to the new entry's offset, or to nothing if it would pass the limits. */
  append(log: string, value: Uint8Array, limits: LogLimits): Promise<number | undefined>;
  /** Entries from `offset` on, up to `maxBytes` but at least one if there is any. */
  read(log: string, offset: number, maxBytes: number): Promise<LogEntry[]>;
  /** Drops the entries before `offset`. */
  trim(log: string, offset: number): Promise<void>;
  /** Creates an empty log whose offsets start at `first`, unless there is one. Resolves to the log's next offset. */
  startLog(start: LogPiece): Promise<number>;

  /**
   * These tables and then every log, in bounded memory. The embedded store gives them as of one instant. Redis gives all
   * that is there from the start to the end, and some of it twice.
   */
  dump(tables: readonly Table[]): AsyncIterable<DumpPiece>;

  /** Hands a message to the gateway nodes listening now, at most once, and keeps nothing. False if none is. */
  publish(channel: string, message: Uint8Array): Promise<boolean>;
  /** Resolves, once listening, to a function that stops it. Listening outlives a store outage. */
  subscribe(channel: string, listener: (message: Uint8Array) => void): Promise<() => void>;

  /** Rejects unless the store can take a write now. */
  ping(): Promise<void>;
  close(): Promise<void>;
}

/** Reads version 1 of a stored JSON format. */
export function parseStored<T>(bytes: Uint8Array, what: string): T {
  const { version, ...value } = JSON.parse(decodeUtf8(bytes));
  if (version !== 1)
    throw new TacetError('STORE_VERSION', `${what} come from a later version of tacet. Upgrade this one.`);
  return value;
}
