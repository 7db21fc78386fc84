/**
 * What a caller must remember to stay the owner of its conversations: claims, pseudonyms, tasks and mailboxes.
 * It lives in one LMDB file, which several processes may use at once.
 */
import { createHash, randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { RootDatabase, RootDatabaseOptions } from 'lmdb';
import { Table } from './table.ts';

const FILE = 'conversations.mdb';
const VERSION = 1;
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

/** A fixed-length piece of a row's key, whatever the length of the id. */
export function keyPart(...values: readonly string[]): string {
  return createHash('sha256').update(JSON.stringify(values)).digest('base64url').slice(0, 22);
}

export class Ledger {
  /** Keys the pseudonyms. It never leaves this file. */
  readonly secret: Uint8Array;
  /** By agent and the caller's own name for the context. */
  readonly contexts: Table<ContextRow>;
  /** By agent and task id. */
  readonly tasks: Table<TaskRow>;
  /** Finished tasks as the caller saw them, so that listing them makes no call. Keyed as `tasks`. */
  readonly snapshots: Table<string>;
  /** The caller's own id, by agent and pseudonym. */
  readonly aliases: Table<string>;
  /** By gateway and the URL that stands for the mailbox. */
  readonly mailboxes: Table<MailboxRow>;
  readonly #root: RootDatabase;

  static existsIn(data: string): boolean {
    return existsSync(join(data, FILE));
  }

  static async open(data: string): Promise<Ledger> {
    const path = join(data, FILE);
    const { open } = await import('lmdb');
    let root: RootDatabase | undefined;
    try {
      await mkdir(data, { recursive: true, mode: 0o700 });
      root = open(path, { maxDbs: 16, permissionsMode: 0o600 } as RootDatabaseOptions);
      const meta = root.openDB<{ version: number; secret: string }, string>({ name: 'meta', encoding: 'json' });
      const format =
        meta.get('format') ??
        root.transactionSync(() => {
          // Read again under the lock: another process may have been first.
          const first = meta.get('format') ?? { version: VERSION, secret: randomBytes(32).toString('base64url') };
          meta.putSync('format', first);
          return first;
        });
      if (format.version !== VERSION) {
        throw new Error(`it has format ${format.version}, and this tacet reads format ${VERSION}`);
      }
      return new Ledger(root, Buffer.from(format.secret, 'base64url'));
    } catch (error) {
      await root?.close();
      throw new TacetError('DATA_UNUSABLE', `Cannot use ${path}: ${messageOf(error)}. Choose another --data.`);
    }
  }

  private constructor(root: RootDatabase, secret: Uint8Array) {
    this.#root = root;
    this.secret = secret;
    this.contexts = new Table(root, 'contexts', { rows: 1_000_000, ttlMs: TTL_MS });
    this.tasks = new Table(root, 'tasks', { rows: 1_000_000, ttlMs: TTL_MS });
    this.snapshots = new Table(root, 'snapshots', { rows: 2000, ttlMs: 7 * 86_400_000 });
    this.aliases = new Table(root, 'aliases', { rows: 2_000_000, ttlMs: TTL_MS });
    this.mailboxes = new Table(root, 'mailboxes', { rows: 100_000, ttlMs: TTL_MS });
  }

  /** Resolves once the change would survive the end of this process. */
  async write(change: () => void): Promise<void> {
    await this.#root.transaction(change);
  }

  /** Resolves once the change would survive a power cut. */
  async writeDurably(change: () => void): Promise<void> {
    await this.write(change);
    await this.#root.flushed;
  }

  async close(): Promise<void> {
    const tables = [this.contexts, this.tasks, this.snapshots, this.aliases, this.mailboxes];
    await this.writeDurably(() => {
      for (const table of tables) table.sweep(1000);
    });
    await this.#root.close();
  }
}
