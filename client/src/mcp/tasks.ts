import type { DetailedTask, TaskStore } from '@modelcontextprotocol/server/ext/tasks';
import { resultOf } from './result.ts';
import { TURN_TTL_MS, type Turn, type TurnTable } from './turn.ts';

/** A host's polls end here, and cost no call. */
const POLL_MS = 1000;

function taskOf(turn: Turn): DetailedTask {
  const task = {
    taskId: turn.id,
    createdAt: turn.startedAt,
    lastUpdatedAt: turn.updatedAt,
    // MCP counts it from the start.
    ttlMs: Date.now() - Date.parse(turn.startedAt) + TURN_TTL_MS,
    pollIntervalMs: POLL_MS,
  };
  if (!turn.finished) return { ...task, status: 'working', ...(turn.news ? { statusMessage: turn.news } : {}) };
  if (turn.cancelled && turn.answer.state === 'TASK_STATE_CANCELED') return { ...task, status: 'cancelled' };
  return { ...task, status: 'completed', result: resultOf(turn) };
}

/** Turns as the tasks of MCP's extension. */
export function taskStoreOf(turns: TurnTable): TaskStore {
  return {
    // A turn that has just finished is still handed over as a task, whose result the first poll fetches.
    async create({ context }): ReturnType<TaskStore['create']> {
      const { result: _, ...task } = { ...taskOf(context?.turn as Turn), result: undefined };
      return { ...task, status: 'working' };
    },
    async get(id): ReturnType<TaskStore['get']> {
      const turn = turns.get(id);
      return turn && taskOf(turn);
    },
    // An agent's question ends the task, so none waits for input.
    update: async (id) => turns.get(id) !== undefined,
    async cancel(id): Promise<boolean> {
      const turn = turns.get(id);
      turn?.cancel();
      return turn !== undefined;
    },
  };
}
