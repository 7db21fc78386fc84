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
} from '@tacet/shared/a2a';
import type { TaskRow } from '../ledger/index.ts';
import { type Names, textOf } from './names.ts';

/** A2A §3.1.4. */
const PAGE = { usual: 50, most: 100 };
/** Each refresh is a call and costs a token, so only the newest unfinished tasks get one. */
const MAX_REFRESHED = 100;
const AT_ONCE = 8;

type Place = Pick<TaskRow, 'at' | 'id'>;

const newestFirst = (a: Place, b: Place): number => b.at - a.at || (b.id < a.id ? -1 : b.id > a.id ? 1 : 0);

export function isTaskNotFound(error: unknown): boolean {
  return error instanceof RpcError && error.error.code === A2A_ERRORS.TASK_NOT_FOUND.code;
}

/** Answers ListTasks from the ledger, since the agent cannot tell whose tasks are whose. */
export async function listOwnTasks(
  names: Names,
  params: JsonObject,
  getTask: (id: string) => Promise<Json>,
): Promise<JsonObject> {
  const { pageSize, after, since, historyLength } = readQuery(params);
  const own = (): TaskRow[] =>
    [...names.tasks(textOf(params.tenant))]
      .filter((row) => params.contextId === undefined || names.restore(row.context) === params.contextId)
      .sort(newestFirst);

  const fetched = new Map<string, Json>();
  async function fetchAll(rows: readonly TaskRow[]): Promise<void> {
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
  }

  if (!after)
    await fetchAll(
      own()
        .filter((row) => !isTerminal(row.state))
        .slice(0, MAX_REFRESHED),
    );
  for (;;) {
    const matching = own().filter((row) => (!params.status || row.state === params.status) && row.at >= since);
    const rest = after ? matching.filter((row) => newestFirst(after, row) < 0) : matching;
    const page = rest.slice(0, pageSize);
    const tasks = page.map((row) => fetched.get(row.id) ?? snapshotOf(names, row));
    const missing = page.filter((_, index) => tasks[index] === undefined);
    if (missing.length > 0) {
      // What comes back may move a task or remove it, so the page is drawn again.
      await fetchAll(missing);
      continue;
    }
    const last = rest.length > page.length ? page.at(-1) : undefined;
    return {
      tasks: tasks.filter(isObject).map((task) => trim(task, historyLength, params.includeArtifacts === true)),
      nextPageToken: last ? Buffer.from(`${last.at} ${last.id}`).toString('base64url') : '',
      pageSize,
      totalSize: matching.length,
    };
  }
}

function snapshotOf(names: Names, row: TaskRow): Json | undefined {
  const text = names.snapshot(row);
  return text === undefined ? undefined : parseJson(text, REPLY_LIMITS);
}

function readQuery(params: JsonObject): { pageSize: number; after?: Place; since: number; historyLength: number } {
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
