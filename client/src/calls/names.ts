import { createHmac } from 'node:crypto';
import {
  isObject,
  isTerminal,
  type JsonObject,
  looksRandom,
  type NodeKind,
  RawData,
  stringifyJson,
  textOf,
} from '@tacet/shared/a2a';
import { type ContextRow, keyPart, type Ledger, type TaskRow } from '../ledger/index.ts';
import type { LedgerTable } from '../ledger/table.ts';

const MAX_SNAPSHOT_CHARS = 64 * 1024;
/** An agent chooses its ids, and so must not choose how much is stored for each. */
export const MAX_ID_CHARS = 4096;
const MAX_TENANTS = 64;
const MAX_MARKS = 4;

/** Whose new ids are: the conversation in which they appeared. */
export interface IdOwner {
  readonly claim: string;
  readonly tenant: string;
}

/** One agent's part of the ledger, for the length of one step. Changes gather until `save`. */
export class Names {
  readonly #ledger: Ledger;
  readonly #scope: string;
  #changes: (() => void)[] = [];

  constructor(ledger: Ledger, scope: string) {
    this.#ledger = ledger;
    this.#scope = scope;
  }

  /** A task is filed under the tenant that its first call gave. No tenant stands for the card's, whichever that is. */
  task(tenant: string, id: string): TaskRow | undefined {
    const under = (filed: string): TaskRow | undefined => this.#use(this.#ledger.tasks, this.#key(filed, id));
    return under(tenant) ?? (tenant ? [''] : this.#tenants()).map(under).find(Boolean);
  }

  /** The tenants under which tasks are filed. */
  #tenants(): string[] {
    return JSON.parse(this.#use(this.#ledger.aliases, this.#key('', '', 'tenants')) ?? '[]');
  }

  *tasks(): Generator<TaskRow> {
    for (const [, row] of this.#ledger.tasks.entries(this.#scope)) yield row;
  }

  snapshot(row: TaskRow): string | undefined {
    return this.#ledger.snapshots.get(this.#key(row.tenant, row.id));
  }

  /** A context that the caller has used or been given. */
  context(name: string): ContextRow | undefined {
    return this.#use(this.#ledger.contexts, this.#key(name));
  }

  /** Starts a context under a name of the caller's choosing. Its claim is derived, so that two processes that start it at once agree. */
  newContext(name: string, { verbatim, claim }: { verbatim: boolean; claim: string | undefined }): ContextRow {
    const wire = verbatim ? name : this.disguise(name, 'context');
    const row = { wire, claim: claim ?? this.derive('claim', name) };
    this.#put(this.#ledger.contexts, this.#key(name), row);
    return row;
  }

  /** A value in the form of a claim, which is the same for the same inputs, at this agent and with this ledger. */
  derive(purpose: string, ...inputs: readonly string[]): string {
    return derivedSecret(this.#ledger.secret, purpose, this.#scope, ...inputs);
  }

  /** Whether a name is, or is built on, the random id of a context or task that any agent has given the caller. */
  wasGiven(name: string): boolean {
    return marksOf(name).some((mark) => this.#use(this.#ledger.aliases, mark) !== undefined);
  }

  #noteGiven(id: string): void {
    if (looksRandom(id)) for (const mark of marksOf(id)) this.#put(this.#ledger.aliases, mark, '');
  }

  /** A pseudonym for `id` that holds only `within` some context or conversation. */
  disguise(id: string, ...within: readonly string[]): string {
    const wire = pseudonym(this.#ledger.secret, this.#scope, ...within, id);
    if (this.#use(this.#ledger.aliases, this.#key(wire)) === undefined) {
      this.#put(this.#ledger.aliases, this.#key(wire), id);
    }
    return wire;
  }

  /** The caller's own id behind a pseudonym. Any other id comes back as it is. */
  restore(wire: string): string {
    return this.#ledger.aliases.get(this.#key(wire)) ?? wire;
  }

  /** Notes that the agent named this webhook of a task, so that its id goes back unchanged. */
  noteAgentsConfig(taskId: string, id: string): void {
    if (id && !this.isAgentsConfig(taskId, id)) this.#put(this.#ledger.aliases, this.#key(taskId, id), '');
  }

  isAgentsConfig(taskId: string, id: string): boolean {
    return this.#ledger.aliases.get(this.#key(taskId, id)) !== undefined;
  }

  /** Records the task and context that a node, still in the agent's ids, is about. As at the gateway, the first owner stays. */
  learn(node: JsonObject, kind: NodeKind, owner: IdOwner): void {
    const id = textOf(kind === 'task' ? node.id : (node.taskId ?? node.task_id));
    const context = textOf(node.contextId ?? node.context_id);
    if (id.length > MAX_ID_CHARS || context.length > MAX_ID_CHARS) return;
    const { contexts, tasks } = this.#ledger;
    const contextKey = this.#key(this.restore(context));
    if (context && !contexts.get(contextKey)) {
      this.#changes.push(() => {
        if (!contexts.get(contextKey)) contexts.put(contextKey, { wire: context, claim: owner.claim });
      });
      this.#noteGiven(context);
    }
    if (!id) return;
    const key = this.#key(owner.tenant, id);
    if (!tasks.get(key)) this.#noteGiven(id);
    if (owner.tenant && !this.#tenants().includes(owner.tenant)) {
      this.#changes.push(() => {
        const tenants = [...new Set([...this.#tenants(), owner.tenant])].slice(-MAX_TENANTS);
        this.#ledger.aliases.put(this.#key('', '', 'tenants'), JSON.stringify(tenants));
      });
    }
    const status = isObject(node.status) ? node.status : {};
    const seen = { state: textOf(status.state).slice(0, 64), at: Date.parse(textOf(status.timestamp)) || 0 };
    // A push event may arrive long after a reply has told of a later state.
    const isNews = (row: TaskRow | undefined): boolean =>
      !row ||
      (seen.state !== '' &&
        !isTerminal(row.state) &&
        (seen.at > row.at || (seen.state !== row.state && (seen.at === row.at || seen.at === 0))));
    if (!isNews(tasks.get(key))) return;
    this.#changes.push(() => {
      const row = tasks.get(key);
      if (!isNews(row)) return;
      tasks.put(key, {
        id,
        tenant: owner.tenant,
        claim: row?.claim ?? owner.claim,
        context: row?.context || context,
        ...seen,
      });
    });
  }

  /** Keeps a whole task, in the caller's ids, if it has finished and is small. */
  keep(task: JsonObject, tenant: string): void {
    if (!isObject(task.status) || !isTerminal(task.status.state)) return;
    const key = this.#key(tenant, textOf(task.id));
    if (this.#ledger.snapshots.get(key) !== undefined) return;
    if (leastChars(task) > MAX_SNAPSHOT_CHARS) return;
    const text = stringifyJson(task);
    if (text.length <= MAX_SNAPSHOT_CHARS) this.#put(this.#ledger.snapshots, key, text);
  }

  forget(row: TaskRow): void {
    const key = this.#key(row.tenant, row.id);
    this.#changes.push(() => {
      this.#ledger.tasks.remove(key);
      this.#ledger.snapshots.remove(key);
    });
  }

  async save({ durably = false } = {}): Promise<void> {
    const changes = this.#changes;
    if (changes.length === 0) return;
    this.#changes = [];
    await this.#ledger[durably ? 'writeDurably' : 'write'](() => {
      for (const change of changes) change();
    });
  }

  #key(...values: readonly string[]): string {
    return this.#scope + keyPart(...values);
  }

  #put<T>(table: LedgerTable<T>, key: string, value: T): void {
    this.#changes.push(() => table.put(key, value));
  }

  /** Reads a row, and puts off its expiry. */
  #use<T>(table: LedgerTable<T>, key: string): T | undefined {
    const value = table.get(key);
    if (value !== undefined && table.isAgeing(key)) this.#changes.push(() => table.put(key, table.get(key) ?? value));
    return value;
  }
}

/** The keys under which an id is known however it is dressed: those of the UUIDs in it, or else its own. */
function marksOf(id: string): string[] {
  const uuids = id.toLowerCase().match(/[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12}/g) ?? [id];
  return uuids.slice(0, MAX_MARKS).map((uuid) => keyPart('given', uuid.replaceAll('-', '')));
}

/** The length of a value's strings, which tells a large task without the cost of writing it out. */
function leastChars(value: unknown): number {
  if (typeof value === 'string') return value.length;
  if (value instanceof RawData) return value.bytes.length;
  return typeof value === 'object' && value ? Object.values(value).reduce((sum, each) => sum + leastChars(each), 0) : 0;
}

/** As every SDK picks them. Any other spelling, upper case included, says something about the caller. */
export const RANDOM_UUID = /^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/;

function derive(secret: Uint8Array, inputs: readonly string[]): Buffer {
  return createHmac('sha256', secret).update(JSON.stringify(inputs)).digest().subarray(0, 16);
}

/** An id that is the same for the same inputs, and that without `secret` looks like any random UUID (RFC 9562 §5.4). */
export function pseudonym(secret: Uint8Array, ...inputs: readonly string[]): string {
  const bytes = derive(secret, ['pseudonym', ...inputs]);
  bytes.writeUInt8((bytes.readUInt8(6) & 0x0f) | 0x40, 6);
  bytes.writeUInt8((bytes.readUInt8(8) & 0x3f) | 0x80, 8);
  return bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}

/** 16 bytes in base64url that are the same for the same inputs, and that without `secret` look random. */
function derivedSecret(secret: Uint8Array, ...inputs: readonly string[]): string {
  return derive(secret, inputs).toString('base64url');
}
