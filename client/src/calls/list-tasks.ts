import { setImmediate as nextTurn } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import {
  A2A_ERRORS,
  a2aError,
  isObject,
  isTerminal,
  type Json,
  type JsonObject,
  parseJson,
  REPLY_LIMITS,
  RpcError,
  textOf,
} from '@tacet/shared/a2a';
import type { TaskRow } from '../ledger/index.ts';
import type { Names } from './names.ts';

/** A2A §3.1.4. */
const PAGE = { usual: 50, most: 100 };
/** Each refresh is a call and costs a token, so only the newest unfinished tasks get one. */
const MAX_REFRESHED = 100;
const AT_ONCE = 8;
const ROWS_PER_TURN = 2000;

type ListPosition = Pick<TaskRow, 'at' | 'id'>;

const newestFirst = (a: ListPosition, b: ListPosition): number =>
  b.at - a.at || (b.id < a.id ? -1 : b.id > a.id ? 1 : 0);

function isTaskNotFound(error: unknown): boolean {
  return error instanceof RpcError && error.error.code === A2A_ERRORS.TASK_NOT_FOUND.code;
}

/** Whether the agent's own list cannot be had: it has none, as in 0.3, or the context's first message never got there. */
export function hasNoList(error: unknown): boolean {
  const codes: number[] = [A2A_ERRORS.UNSUPPORTED_OPERATION.code, A2A_ERRORS.METHOD_NOT_FOUND.code];
  return isTaskNotFound(error) || (error instanceof RpcError && codes.includes(error.error.code));
}

/**
 * Answers ListTasks from the ledger, since the agent cannot tell whose tasks are whose.
 * `cardTenant` costs a call, and is asked only if some tasks were sent with a tenant and the list without, or the reverse.
 */
export async function listOwnTasks(
  names: Names,
  params: JsonObject,
  getTask: (id: string) => Promise<Json>,
  cardTenant: () => Promise<string>,
): Promise<JsonObject> {
  const { pageSize, after, since, historyLength } = readQuery(params);
  const name = textOf(params.contextId);
  const context = name && names.context(name)?.wire;
  if (context === undefined) return { tasks: [], nextPageToken: '', pageSize, totalSize: 0 };
  const tenant = textOf(params.tenant);
  let usualTenant: string | undefined;

  /** One pass, which holds no more rows than it returns and lets other calls go on. */
  async function survey(): Promise<{ unfinished: TaskRow[]; rest: TaskRow[]; totalSize: number }> {
    const [unfinished, rest] = [new Newest(MAX_REFRESHED), new Newest(pageSize + 1)];
    let totalSize = 0;
    let seen = 0;
    for (const row of names.tasks()) {
      if (++seen % ROWS_PER_TURN === 0) await nextTurn();
      if (context && row.context !== context) continue;
      if (row.tenant !== tenant) {
        if (row.tenant && tenant) continue;
        usualTenant ??= await cardTenant();
        if ((row.tenant || tenant) !== usualTenant) continue;
      }
      if (!isTerminal(row.state)) unfinished.add(row);
      if ((params.status && row.state !== params.status) || row.at < since) continue;
      totalSize++;
      if (!after || newestFirst(after, row) < 0) rest.add(row);
    }
    return { unfinished: unfinished.rows(), rest: rest.rows(), totalSize };
  }

  const fetched = new Map<string, Json>();
  /** Resolves to whether what came back has moved or removed any of the rows. */
  async function fetchAll(rows: readonly TaskRow[]): Promise<boolean> {
    const queue = rows.values();
    const work = async (): Promise<void> => {
      for (const row of queue) {
        try {
          fetched.set(row.id, await getTask(row.id));
        } catch (error) {
          if (!isTaskNotFound(error)) throw error;
          names.forget(row);
        }
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    await names.save();
    return rows.some((row) => !isDeepStrictEqual(row, names.task(row.tenant, row.id)));
  }

  let found = await survey();
  if (!after && (await fetchAll(found.unfinished))) found = await survey();
  for (;;) {
    const page = found.rest.slice(0, pageSize);
    const stored = page.map((row) => fetched.get(row.id) ?? snapshotOf(names, row));
    if (await fetchAll(page.filter((_, index) => stored[index] === undefined))) {
      found = await survey();
      continue;
    }
    const tasks = page.map((row, index) => stored[index] ?? fetched.get(row.id));
    const last = found.rest.length > page.length ? page.at(-1) : undefined;
    return {
      tasks: tasks.filter(isObject).map((task) => trim(task, historyLength, params.includeArtifacts === true)),
      nextPageToken: last ? Buffer.from(`${last.at} ${last.id}`).toString('base64url') : '',
      pageSize,
      totalSize: found.totalSize,
    };
  }
}

/** The newest `count` of any number of rows. */
class Newest {
  readonly #count: number;
  #rows: TaskRow[] = [];

  constructor(count: number) {
    this.#count = count;
  }

  add(row: TaskRow): void {
    if (this.#rows.push(row) >= 2 * this.#count) this.#rows = this.rows();
  }

  rows(): TaskRow[] {
    return this.#rows.sort(newestFirst).slice(0, this.#count);
  }
}

function snapshotOf(names: Names, row: TaskRow): Json | undefined {
  const text = names.snapshot(row);
  return text === undefined ? undefined : parseJson(text, REPLY_LIMITS);
}

function readQuery(params: JsonObject): {
  pageSize: number;
  after?: ListPosition;
  since: number;
  historyLength: number;
} {
  const pageSize = Number(params.pageSize ?? PAGE.usual);
  if (pageSize < 1 || pageSize > PAGE.most) throw invalid(`pageSize must be between 1 and ${PAGE.most}`);
  const historyLength = Number(params.historyLength ?? Number.POSITIVE_INFINITY);
  if (historyLength < 0) throw invalid('historyLength must not be negative');
  const since = params.statusTimestampAfter
    ? Date.parse(textOf(params.statusTimestampAfter))
    : Number.NEGATIVE_INFINITY;
  if (Number.isNaN(since)) throw invalid('statusTimestampAfter must be an ISO 8601 time');
  if (!params.pageToken) return { pageSize, since, historyLength };
  const [, at, id] = /^(-?\d+) (.+)$/s.exec(Buffer.from(textOf(params.pageToken), 'base64url').toString()) ?? [];
  if (!id) throw invalid('pageToken must come from an earlier page');
  return { pageSize, since, historyLength, after: { at: Number(at), id } };
}

function invalid(rule: string): RpcError {
  return a2aError('INVALID_PARAMS', `Invalid params: ${rule}.`);
}

function trim({ history, artifacts, ...task }: JsonObject, historyLength: number, withArtifacts: boolean): JsonObject {
  if (Array.isArray(history) && historyLength > 0) task.history = history.slice(-historyLength);
  if (withArtifacts) task.artifacts = artifacts ?? [];
  return task;
}
