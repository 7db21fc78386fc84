import type { A2AMethod } from '../call/index.ts';
import { a2aError, type RpcError } from './errors.ts';
import { isObject, type Json, type JsonObject, RawNumber } from './json.ts';
import { ROLES, TASK_STATES } from './protocol.ts';

/** Reads one field. Nothing means the field's default, which ProtoJSON leaves out. */
type Reader = (value: Json, path: string) => Json | undefined;

function invalid(path: string, rule: string): RpcError {
  return a2aError('INVALID_PARAMS', `Invalid params: ${path} ${rule}.`);
}

// Nothing is coerced: an agent that reads ["x"] as "x" would otherwise see an id that was never checked.
const anyString: Reader = (value, path) => {
  if (typeof value !== 'string') throw invalid(path, 'must be a string');
  return value;
};

const string: Reader = (value, path) => anyString(value, path) || undefined;

/** A lone surrogate becomes U+FFFD in UTF-8, so two ids that differ here could be one id to the agent. */
const id: Reader = (value, path) => {
  if (typeof value === 'string' && /\p{Surrogate}/u.test(value)) throw invalid(path, 'must be valid Unicode');
  return string(value, path);
};

const boolean: Reader = (value, path) => {
  if (typeof value !== 'boolean') throw invalid(path, 'must be true or false');
  return value || undefined;
};

const int32: Reader = (value, path) => {
  const written = value instanceof RawNumber ? value.text : value;
  const number = typeof written === 'string' && written.trim() !== '' ? Number(written) : written;
  if (typeof number !== 'number' || (number | 0) !== number) throw invalid(path, 'must be a 32-bit integer');
  return number | 0;
};

const struct: Reader = (value, path) => {
  if (!isObject(value)) throw invalid(path, 'must be an object');
  return value;
};

const anyValue: Reader = (value) => value;

function enumOf(names: readonly string[]): Reader {
  return (value, path) => {
    const name = typeof value === 'number' ? names[value] : names.find((known) => known === value);
    if (name === undefined) throw invalid(path, `must be one of ${names.slice(1).join(', ')}`);
    return name === names[0] ? undefined : name;
  };
}

function listOf(item: Reader): Reader {
  return (value, path) => {
    if (!Array.isArray(value)) throw invalid(path, 'must be a list');
    const items = value.map((each, index) => item(each, `${path}[${index}]`)).filter((each) => each !== undefined);
    return items.length > 0 ? items : undefined;
  };
}

/** Unknown members are dropped (A2A §5.7 has them ignored), so that no spelling unknown here reaches an agent. */
function messageOf(readers: Record<string, Reader>, required: readonly string[] = []): Reader {
  const fields = Object.entries(readers).map(([name, read]) => ({
    name,
    read,
    protoName: name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
  }));
  return (value, path) => {
    if (!isObject(value)) throw invalid(path, 'must be an object');
    const normal: JsonObject = {};
    for (const { name, protoName, read } of fields) {
      if (name !== protoName && value[name] != null && value[protoName] != null) {
        throw invalid(`${path}.${name}`, `is also given as ${protoName}`);
      }
      const given = value[name] ?? value[protoName];
      // Null stands for an absent field, except as a google.protobuf.Value.
      if (given === undefined || (given === null && read !== anyValue)) continue;
      const field = read(given, `${path}.${name}`);
      if (field !== undefined) normal[name] = field;
    }
    const missing = required.find((name) => normal[name] === undefined);
    if (missing) throw invalid(`${path}.${missing}`, 'is required');
    return normal;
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

const part: Reader = (value, path) => {
  const normal = partFields(value, path) as JsonObject;
  const contents = ['text', 'raw', 'url', 'data'].filter((name) => normal[name] != null);
  if (contents.length > 1) throw invalid(path, 'must hold only one of text, raw, url and data');
  if (contents.length === 1 && normal.data === null) delete normal.data;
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
    message: messageOf({
      messageId: id,
      contextId: id,
      taskId: id,
      role: enumOf(ROLES),
      parts: listOf(part),
      metadata: struct,
      extensions: listOf(string),
      referenceTaskIds: listOf(id),
    }),
    configuration: messageOf({
      acceptedOutputModes: listOf(string),
      taskPushNotificationConfig: messageOf(pushConfig),
      historyLength: int32,
      returnImmediately: boolean,
    }),
    metadata: struct,
  },
  ['message'],
);

const PARAMS: Record<A2AMethod, Reader> = {
  SendMessage: send,
  SendStreamingMessage: send,
  GetTask: messageOf({ tenant: id, id, historyLength: int32 }, ['id']),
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
  CancelTask: messageOf({ tenant: id, id, metadata: struct }, ['id']),
  SubscribeToTask: messageOf({ tenant: id, id }, ['id']),
  CreateTaskPushNotificationConfig: messageOf(pushConfig, ['taskId']),
  GetTaskPushNotificationConfig: messageOf({ tenant: id, taskId: id, id }, ['taskId']),
  ListTaskPushNotificationConfigs: messageOf({ tenant: id, taskId: id, pageSize: int32, pageToken: string }, [
    'taskId',
  ]),
  DeleteTaskPushNotificationConfig: messageOf({ tenant: id, taskId: id, id }, ['taskId']),
  GetExtendedAgentCard: messageOf({ tenant: id }),
};

/**
 * The one spelling of a method's params: camelCase names, enums by name, no defaults and no unknown members.
 * `metadata` and `data` are the caller's own and stay untouched. Applying it twice changes nothing.
 */
export function normaliseParams(method: A2AMethod, params: JsonObject): JsonObject {
  return PARAMS[method](params, 'params') as JsonObject;
}
