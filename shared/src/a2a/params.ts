import { a2aError } from './errors.ts';
import {
  anyString,
  anyValue,
  boolean,
  FieldError,
  type FieldReader,
  int32,
  listOf,
  messageOf,
  string,
  struct,
} from './fields.ts';
import type { JsonObject } from './json.ts';
import type { A2AMethod } from './methods.ts';
import { ROLES, TASK_STATES } from './protocol.ts';

/** A lone surrogate becomes U+FFFD in UTF-8, so two ids that differ here could be one id to the agent. */
const id: FieldReader = (value, path) => {
  if (typeof value === 'string' && /\p{Surrogate}/u.test(value)) throw new FieldError(path, 'must be valid Unicode');
  return string(value, path);
};

function enumOf(names: readonly string[]): FieldReader {
  return (value, path) => {
    const name = typeof value === 'number' ? names[value] : names.find((known) => known === value);
    if (name === undefined) throw new FieldError(path, `must be one of ${names.slice(1).join(', ')}`);
    return name === names[0] ? undefined : name;
  };
}

const partFields = messageOf({
  text: anyString,
  raw: anyString,
  url: anyString,
  data: anyValue,
  metadata: struct,
  filename: string,
  mediaType: string,
});

const part: FieldReader = (value, path) => {
  const normal = partFields(value, path);
  const contents = ['text', 'raw', 'url', 'data'].filter((name) => normal[name] != null);
  if (contents.length > 1) throw new FieldError(path, 'must hold only one of text, raw, url and data');
  // Content under another name, such as 0.3's `file`, has been dropped, and the agent would get a part without it.
  if (contents.length === 0 && normal.data !== null) throw new FieldError(path, 'must hold text, raw, url or data');
  if (contents.length === 1 && normal.data === null) delete normal.data;
  return normal;
};

const messageFields = messageOf({
  messageId: id,
  contextId: id,
  taskId: id,
  role: enumOf(ROLES),
  parts: listOf(part),
  metadata: struct,
  extensions: listOf(string),
  referenceTaskIds: listOf(id),
});

/** Where callers put a message's content in other protocols, 0.3's HTTP+JSON among them. It would be dropped as unknown. */
const NOT_PARTS = ['content', 'text', 'part'];

const message: FieldReader = (value, path) => {
  const normal = messageFields(value, path);
  const stray = normal.parts ? undefined : NOT_PARTS.find((name) => struct(value, path)[name] != null);
  if (stray) throw new FieldError(`${path}.${stray}`, 'is not a field of A2A 1.0: put the content in parts');
  return normal;
};

const pushConfig = {
  tenant: id,
  id,
  taskId: id,
  url: string,
  token: string,
  authentication: messageOf({ scheme: string, credentials: string }),
};

const send = messageOf(
  {
    tenant: id,
    message,
    configuration: messageOf({
      acceptedOutputModes: listOf(string),
      taskPushNotificationConfig: messageOf(pushConfig),
      historyLength: int32,
      returnImmediately: boolean,
    }),
    metadata: struct,
  },
  { required: ['message'] },
);

const PARAMS: Record<A2AMethod, FieldReader> = {
  SendMessage: send,
  SendStreamingMessage: send,
  GetTask: messageOf({ tenant: id, id, historyLength: int32 }, { required: ['id'] }),
  ListTasks: messageOf({
    tenant: id,
    contextId: id,
    status: enumOf(TASK_STATES),
    pageSize: int32,
    pageToken: string,
    historyLength: int32,
    statusTimestampAfter: string,
    includeArtifacts: boolean,
  }),
  CancelTask: messageOf({ tenant: id, id, metadata: struct }, { required: ['id'] }),
  SubscribeToTask: messageOf({ tenant: id, id }, { required: ['id'] }),
  CreateTaskPushNotificationConfig: messageOf(pushConfig, { required: ['taskId'] }),
  GetTaskPushNotificationConfig: messageOf({ tenant: id, taskId: id, id }, { required: ['taskId'] }),
  ListTaskPushNotificationConfigs: messageOf(
    { tenant: id, taskId: id, pageSize: int32, pageToken: string },
    { required: ['taskId'] },
  ),
  DeleteTaskPushNotificationConfig: messageOf({ tenant: id, taskId: id, id }, { required: ['taskId'] }),
  GetExtendedAgentCard: messageOf({ tenant: id }),
};

/**
 * The one spelling of a method's params: camelCase names, enums by name, no defaults and no unknown members.
 * Those are dropped (A2A §5.7 has them ignored), so that no spelling unknown here reaches an agent.
 * `metadata` and `data` are the caller's own and stay untouched. Applying it twice changes nothing.
 */
export function normaliseParams(method: A2AMethod, params: JsonObject): JsonObject {
  return asParams(() => PARAMS[method](params, 'params') as JsonObject);
}

/** Turns a field that cannot be read into the error that its caller gets. */
export function asParams<T>(read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof FieldError ? a2aError('INVALID_PARAMS', `Invalid params: ${error.message}.`) : error;
  }
}
