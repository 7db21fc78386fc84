import { isObject, type Json, type JsonObject } from './json.ts';
import { type A2AMethod, isSend, isStreaming } from './methods.ts';

export interface Ids {
  readonly tasks: string[];
  readonly contexts: string[];
}

export type NodeKind = 'task' | 'message' | 'update';
export type Visitor = (node: JsonObject, kind: NodeKind) => void;
type EventSubject = readonly [node: JsonObject, kind: NodeKind];

/** Every task and context that normalised params name. */
export function idsInParams(method: A2AMethod, params: JsonObject): Ids {
  if (isSend(method)) {
    const message = isObject(params.message) ? params.message : {};
    const references = Array.isArray(message.referenceTaskIds) ? message.referenceTaskIds : [];
    const tasks = [message.taskId, pushConfigInParams(method, params)?.taskId, ...references];
    return { tasks: distinct(tasks), contexts: distinct([message.contextId]) };
  }
  // In the methods on webhooks, `id` is the webhook's.
  return { tasks: distinct([params.taskId ?? params.id]), contexts: distinct([params.contextId]) };
}

/** The tasks and contexts that a result is about. Those that it only refers to are left out. */
export function idsInResult(method: A2AMethod, result: Json): Ids {
  return idsOf(subjectsOfResult(method, result));
}

export function idsInEvent(event: Json): Ids {
  return idsOf(subjectsOfEvent(event));
}

/** Visits each task, message and update of a result, with the messages in statuses and histories. */
export function visitResult(method: A2AMethod, result: Json, visit: Visitor): void {
  visitAll(subjectsOfResult(method, result), visit);
}

export function visitEvent(event: Json, visit: Visitor): void {
  visitAll(subjectsOfEvent(event), visit);
}

/** The webhook that normalised params register, in either of the two places. */
export function pushConfigInParams(method: A2AMethod, params: JsonObject): JsonObject | undefined {
  if (method === 'CreateTaskPushNotificationConfig') return params;
  const inline = isObject(params.configuration) ? params.configuration.taskPushNotificationConfig : undefined;
  return isObject(inline) ? inline : undefined;
}

export function pushConfigsInResult(method: A2AMethod, result: Json): JsonObject[] {
  if (!isObject(result)) return [];
  if (method === 'ListTaskPushNotificationConfigs') return objectsIn(result.configs);
  return method === 'CreateTaskPushNotificationConfig' || method === 'GetTaskPushNotificationConfig' ? [result] : [];
}

export function objectsIn(list: Json | undefined): JsonObject[] {
  return Array.isArray(list) ? list.filter(isObject) : [];
}

function subjectsOfResult(method: A2AMethod, result: Json): EventSubject[] {
  if (!isObject(result)) return [];
  if (isSend(method) || isStreaming(method)) return subjectsOfEvent(result);
  if (method === 'ListTasks') return objectsIn(result.tasks).map((task) => [task, 'task']);
  return method === 'GetTask' || method === 'CancelTask' ? [[result, 'task']] : [];
}

// An agent may answer with the proto's own field names, which every ProtoJSON reader accepts.
const EVENT_MEMBERS = [
  ['task', 'task'],
  ['message', 'message'],
  ['statusUpdate', 'update'],
  ['artifactUpdate', 'update'],
  ['status_update', 'update'],
  ['artifact_update', 'update'],
] as const;

function subjectsOfEvent(event: Json): EventSubject[] {
  const subjects: EventSubject[] = [];
  for (const [member, kind] of EVENT_MEMBERS) {
    const node = isObject(event) ? event[member] : undefined;
    if (isObject(node)) subjects.push([node, kind]);
  }
  return subjects;
}

function idsOf(subjects: EventSubject[]): Ids {
  return {
    tasks: distinct(subjects.map(([node, kind]) => (kind === 'task' ? node.id : (node.taskId ?? node.task_id)))),
    contexts: distinct(subjects.map(([node]) => node.contextId ?? node.context_id)),
  };
}

function visitAll(subjects: EventSubject[], visit: Visitor): void {
  for (const [node, kind] of subjects) {
    visit(node, kind);
    if (isObject(node.status) && isObject(node.status.message)) visit(node.status.message, 'message');
    for (const message of objectsIn(node.history)) visit(message, 'message');
  }
}

function distinct(values: readonly (Json | undefined)[]): string[] {
  return [...new Set(values.filter((value): value is string => typeof value === 'string' && value !== ''))];
}
