/**
 * All that a caller keeps in private: claims, pseudonyms, tasks, mailboxes and vouchers.
 * It lives, encrypted, in one LMDB file, which several processes may use at once.
 */
import { createHash, randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { type DataKey, dataKeyPath, openDataKey } from '@tacet/runtime/files';
import { commitFault, type LmdbFile, LmdbProblem, lockLmdb } from '@tacet/runtime/lmdb';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { PeriodName, Scope } from '@tacet/shared/tokens';
import type { Database, RootDatabase } from 'lmdb';
import { LedgerTable } from './table.ts';

const FILE = 'conversations.mdb';
const VERSION = 2;
const ROWS_PER_COMMIT = 10_000;
/** As long as a gateway keeps a claim. */
const TTL_MS = 90 * 86_400_000;

export interface ContextRow {
  /** The id that the agent knows. */
  readonly wire: string;
  readonly claim: string;
}

export interface TaskRow {
  readonly id: string;
  readonly claim: string;
  readonly tenant: string;
  /** The id that the agent knows. */
  readonly context: string;
  readonly state: string;
  /** The time of its status in Unix milliseconds, or 0 if the agent gave none. */
  readonly at: number;
}

export interface Webhook {
  readonly url: string;
  readonly token?: string;
  readonly authentication?: { readonly scheme?: string; readonly credentials?: string };
}

export interface MailboxRow {
  readonly agent: string;
  /** The key of the endpoint that has the mailbox, if the gateway does not. */
  readonly endpoint?: string;
  readonly readSecret: string;
  readonly claim: string;
  readonly tenant: string;
  readonly webhook: Webhook;
  /** Registered over A2A 0.3, whose webhooks expect whole tasks. */
  readonly legacy: boolean;
  /** The first entry not yet delivered. */
  readonly next: number;
  readonly taskId?: string;
  readonly configId?: string;
  /** When the registering call failed in a way that leaves open whether the agent has the webhook. */
  readonly doubtedAt?: number;
  /** `ending`: read until it falls quiet. `closed`: kept only to swap the webhook back in answers. */
  readonly state: 'open' | 'ending' | 'closed';
}

/** Which keys a stock of vouchers is for, and what they pay for. */
export interface StockLabel extends PeriodName, Scope {
  /** As in the directory: one for each voucher value, or one alone for plain tokens. */
  readonly keys: readonly string[];
  readonly scope: string;
  /** Set for an outside issuer, whose scope only the gateway knows. */
  readonly outside?: boolean | undefined;
}

/** A draw or a change that has not been answered. */
export interface OrderRow {
  readonly seed: string;
  readonly values: readonly number[];
  /** The value of the voucher that pays for a change, or 0 for a draw. */
  readonly paid: number;
  readonly voucher?: string;
}

export interface StockRow {
  readonly label: StockLabel;
  /** How many vouchers of each value. */
  readonly held: Record<number, number>;
  orders: OrderRow[];
  drawn?: boolean;
  doubted?: boolean;
}

/** An event that its webhook kept rejecting. */
export interface UndeliveredRow {
  readonly address: string;
  readonly taskId: string | undefined;
  readonly webhook: string;
  readonly status: number;
  /** As it was posted. */
  readonly body: string;
}

export const UNDELIVERED_ROWS = 1000;

/** A fixed-length piece of a row's key, whatever the length of the id. */
export function keyPart(...values: readonly string[]): string {
  return createHash('sha256').update(JSON.stringify(values)).digest('base64url').slice(0, 22);
}

export interface LedgerOptions {
  readonly dataKeyFile?: string | undefined;
  readonly warn?: (message: string) => void;
}

/** From version 2 on, the secret is sealed. */
interface Format {
  readonly version: number;
  readonly secret: string;
}

const metaOf = (root: RootDatabase): Database<Format, string> => root.openDB({ name: 'meta', encoding: 'json' });

export class Ledger {
  /** Keys the pseudonyms. It never leaves this file. */
  readonly secret: Uint8Array;
  /** By agent and the caller's own name for the context. */
  readonly contexts: LedgerTable<ContextRow>;
  /** By agent and task id. */
  readonly tasks: LedgerTable<TaskRow>;
  /** Finished tasks as the caller saw them, so that listing them makes no call. Keyed as `tasks`. */
  readonly snapshots: LedgerTable<string>;
  /** The caller's own id, by agent and pseudonym. */
  readonly aliases: LedgerTable<string>;
  /** By gateway and the URL that stands for the mailbox. */
  readonly mailboxes: LedgerTable<MailboxRow>;
  /** By the time at which each was set aside. */
  readonly undelivered: LedgerTable<UndeliveredRow>;
  /** By gateway and the stock's name. */
  readonly stocks: LedgerTable<StockRow>;
  /** By stock, value and place in the stack. */
  readonly vouchers: LedgerTable<string>;
  /** By gateway and OIDC subject. */
  readonly tickets: LedgerTable<string>;
  readonly #root: RootDatabase;
  readonly #path: string;
  readonly #warn: LedgerOptions['warn'];

  static existsIn(data: string): boolean {
    return existsSync(join(data, FILE));
  }

  static async open(data: string, options: LedgerOptions = {}): Promise<Ledger> {
    const path = join(data, FILE);
    const place = { data, dataKeyFile: options.dataKeyFile };
    try {
      return await lockLmdb(path, { maxDbs: 32 }, async (file) => {
        const version = file.exists ? await versionOf(file) : undefined;
        if (version !== undefined && version !== 1 && version !== VERSION) {
          throw new Error(`it has format ${version}, and this tacet reads format ${VERSION}. Upgrade tacet`);
        }
        const key = await openDataKey(place, { create: version !== VERSION });
        if (version !== VERSION) await file.rebuild((fresh, old) => Ledger.#fill(fresh, key, path, old));
        const root = await file.open();
        const secret = key.open(Buffer.from(metaOf(root).get('format')?.secret ?? '', 'base64url'), 'secret');
        if (secret) return new Ledger(root, key, secret, path, options.warn);
        await root.close();
        throw new Error(`it is encrypted under another key than ${dataKeyPath(place)}. Put its own key back`);
      });
    } catch (error) {
      throw unusable(path, error);
    }
  }

  /** Makes a new ledger, with all that one of version 1 holds. That had the same tables, as JSON in the clear. */
  static async #fill(fresh: RootDatabase, key: DataKey, path: string, old?: RootDatabase): Promise<void> {
    const before = old && metaOf(old).get('format')?.secret;
    const secret = before ? Buffer.from(before, 'base64url') : randomBytes(32);
    for (const table of new Ledger(fresh, key, secret, path, undefined).#tables) {
      const rows = old?.openDB<[writtenAt: number, value: unknown], string>({ name: table.name, encoding: 'json' });
      for (let start: string | undefined; rows; ) {
        const page = [...rows.getRange({ start, exclusiveStart: start !== undefined, limit: ROWS_PER_COMMIT })];
        if (page.length === 0) break;
        start = page.at(-1)?.key;
        await fresh.transaction(() => {
          for (const row of page) table.put(row.key, row.value[1], row.value[0]);
        });
      }
    }
    await metaOf(fresh).put('format', { version: VERSION, secret: key.seal(secret, 'secret').toString('base64url') });
  }

  private constructor(root: RootDatabase, key: DataKey, secret: Uint8Array, path: string, warn: LedgerOptions['warn']) {
    this.#root = root;
    this.#path = path;
    this.#warn = warn;
    this.secret = secret;
    this.contexts = new LedgerTable(root, 'contexts', key, { rows: 1_000_000, ttlMs: TTL_MS });
    this.tasks = new LedgerTable(root, 'tasks', key, { rows: 1_000_000, ttlMs: TTL_MS });
    this.snapshots = new LedgerTable(root, 'snapshots', key, { rows: 2000, ttlMs: 7 * 86_400_000 });
    this.aliases = new LedgerTable(root, 'aliases', key, { rows: 2_000_000, ttlMs: TTL_MS });
    this.mailboxes = new LedgerTable(root, 'mailboxes', key, { rows: 100_000, ttlMs: TTL_MS });
    this.undelivered = new LedgerTable(root, 'undelivered', key, { rows: UNDELIVERED_ROWS, ttlMs: TTL_MS });
    this.stocks = new LedgerTable(root, 'stocks', key, { rows: 100_000, ttlMs: TTL_MS });
    this.vouchers = new LedgerTable(root, 'vouchers', key, { rows: 10_000_000, ttlMs: TTL_MS });
    this.tickets = new LedgerTable(root, 'tickets', key, { rows: 10_000, ttlMs: TTL_MS });
  }

  get #tables(): LedgerTable<unknown>[] {
    return Object.values(this).filter((member) => member instanceof LedgerTable);
  }

  /**
   * For what follows a call, which a full disk must not cost its answer. The change then stays in memory, and goes to
   * disk with the next write that succeeds. `change` may run twice.
   */
  async write(change: () => void): Promise<void> {
    try {
      await this.#commit(change);
    } catch (error) {
      if (!(error instanceof LmdbProblem)) throw error;
      this.#warn?.(
        `Cannot write to ${this.#path}: ${error.message}. Make room, or new tasks will be out of reach once this process ends.`,
      );
      for (const table of this.#tables) table.diskIsFull = true;
      try {
        change();
      } finally {
        for (const table of this.#tables) table.diskIsFull = false;
      }
    }
  }

  /** For what must come before a call. Rejects unless the change is on disk. */
  async writeDurably(change: () => void): Promise<void> {
    try {
      await this.#commit(change);
    } catch (error) {
      throw error instanceof LmdbProblem ? unusable(this.#path, error) : error;
    }
  }

  async close(): Promise<void> {
    // Whatever a full disk loses here has been warned of.
    await this.writeDurably(() => {
      for (const table of this.#tables) table.sweep(1000);
    }).catch(() => {});
    await this.#root.close();
  }

  async #commit(change: () => void): Promise<void> {
    const committed = await this.#root
      .transaction(() => {
        change();
        return this.#tables.map((table) => table.writeUnsaved());
      })
      .catch(async (error) => Promise.reject(await commitFault(error, this.#path)));
    for (const forget of committed) forget();
  }
}

async function versionOf(file: LmdbFile): Promise<number | undefined> {
  const root = await file.open();
  try {
    return metaOf(root).get('format')?.version;
  } finally {
    await root.close();
  }
}

function unusable(path: string, error: unknown): TacetError {
  if (error instanceof TacetError) return error;
  const cures = {
    damaged: ' Put back a copy, or move it away and lose the way to existing tasks.',
    full: ' Make room, or choose another --data.',
    'in use': '',
  };
  const cure = error instanceof LmdbProblem ? cures[error.kind] : '';
  return new TacetError('DATA_UNUSABLE', `Cannot use ${path}: ${messageOf(error)}.${cure}`);
}
