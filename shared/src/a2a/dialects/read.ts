import {
  anyBoolean,
  anyListOf,
  anyString,
  anyValue,
  defined,
  FieldError,
  type FieldReader,
  int32,
  type MessageOptions,
  type MessageReader,
  messageOf,
  string,
  struct,
} from '../fields.ts';
import { isObject, type Json, type JsonObject, textOf } from '../json.ts';
import { type Dialect, isLegacy, isTerminal, ROLES, TASK_STATES } from '../protocol.ts';

/** Marks a 0.3 data part whose `data` is `{value}` around what 0.3 cannot hold. The official SDKs use this name. */
export const WRAPPED_DATA = 'data_part_compat';
/** In a 1.0 status update's metadata: 0.3's `final`, where the state does not imply it. */
export const FINAL = 'final_compat';

/** Each reads one of A2A's objects, as a dialect writes it, into 1.0 ProtoJSON. */
export interface Readers {
  readonly message: MessageReader;
  readonly task: MessageReader;
  /** The result of a send, or an event of a stream. */
  readonly event: MessageReader;
  readonly taskPage: MessageReader;
  readonly webhook: MessageReader;
  /** A webhook with its task. */
  readonly taskWebhook: MessageReader;
  readonly webhookPage: MessageReader;
}

/** Takes a number, `TASK_STATE_INPUT_REQUIRED` or `input-required`, and either spelling of "canceled". */
function enumOf(names: readonly string[], prefix: string): FieldReader {
  return (value, path) => {
    // Go writes the unspecified value as the empty string.
    const word = textOf(value === '' ? 'unknown' : value)
      .toUpperCase()
      .replaceAll('-', '_')
      .replace(prefix, '');
    const written = prefix + word.replace('CANCELLED', 'CANCELED').replace('UNKNOWN', 'UNSPECIFIED');
    const name = typeof value === 'number' ? names[value] : names.find((known) => known === written);
    if (name === undefined) throw new FieldError(path, 'is not one of the values that A2A defines');
    return name;
  };
}

export const taskState: FieldReader = enumOf(TASK_STATES, 'TASK_STATE_');

const strings = anyListOf(anyString);

const file = messageOf(
  { raw: anyString, url: anyString, filename: string, mediaType: string },
  {
    aliases: {
      raw: ['bytes', 'fileWithBytes'],
      url: ['uri', 'fileWithUri'],
      filename: ['name'],
      mediaType: ['mimeType'],
    },
  },
);

function partReader(dialect: Dialect): FieldReader {
  const legacy = isLegacy(dialect);
  const fields = messageOf(
    {
      text: anyString,
      raw: anyString,
      url: anyString,
      file,
      data: anyValue,
      metadata: struct,
      filename: anyString,
      mediaType: anyString,
      kind: anyString,
    },
    { keepUnknown: !legacy },
  );
  return (value, path) => {
    const { kind, file: held, ...part } = fields(value, path);
    if (isObject(held)) {
      const { raw, url, ...about } = held;
      if (raw === undefined && url === undefined) throw new FieldError(`${path}.file`, 'must hold bytes or a uri');
      // Of both, the Python SDK takes the bytes. Empty bytes beside a uri are only a writer's default.
      Object.assign(part, raw || url === undefined ? { raw } : { url }, about);
    }
    const given = ['text', 'raw', 'url', 'data'].filter((name) => part[name] != null);
    // Some writers put every member in every part, and only `kind` says which one is meant.
    const meant = given.filter((name) => name === kind || (kind === 'file' && (name === 'raw' || name === 'url')));
    const [content, second] = meant.length > 0 ? meant : given;
    if (second) throw new FieldError(path, `holds both ${content} and ${second}`);
    if (!content && part.data !== null && (legacy || kind !== undefined)) {
      throw new FieldError(path, 'must hold text, a file or data');
    }
    for (const name of [...given, 'data']) if (content && name !== content) delete part[name];
    if (!legacy || content !== 'data') return part;
    // Protobuf's form has the data one level down. Some HTTP+JSON servers answer in the other form all the same.
    const outer = dialect === 'rest-0.3' && kind === undefined && isObject(part.data) ? part.data : undefined;
    const nested = outer && Object.keys(outer).every((name) => name === 'data');
    return unwrapped(nested ? { ...part, data: outer.data ?? {} } : part);
  };
}

function unwrapped(part: JsonObject): JsonObject {
  const { [WRAPPED_DATA]: wrapped, ...metadata } = isObject(part.metadata) ? part.metadata : ({} as JsonObject);
  if (wrapped !== true || !isObject(part.data) || !('value' in part.data)) return part;
  return defined({ ...part, data: part.data.value, metadata: Object.keys(metadata).length > 0 ? metadata : undefined });
}

const KINDS = new Map<Json | undefined, string>([
  ['task', 'task'],
  ['message', 'message'],
  ['status-update', 'statusUpdate'],
  ['artifact-update', 'artifactUpdate'],
]);

/** Without `kind`, an object is what its members fit, as in the Python SDK. */
function kindOf(node: JsonObject): string | undefined {
  if (node.kind != null) return KINDS.get(node.kind);
  if (node.artifact != null) return 'artifactUpdate';
  if (node.status != null) return node.id != null ? 'task' : 'statusUpdate';
  return (node.parts ?? node.messageId ?? node.message_id) != null ? 'message' : undefined;
}

function readersOf(dialect: Dialect): Readers {
  // A later 1.x may add members, which its callers should get. What 0.3 does not define would be wrong in 1.0.
  const keepUnknown = !isLegacy(dialect);
  const object = (readers: Record<string, FieldReader>, options?: MessageOptions): MessageReader =>
    messageOf({ ...readers, kind: () => undefined }, { ...options, keepUnknown });
  const parts = anyListOf(partReader(dialect));

  const message = object(
    {
      messageId: anyString,
      contextId: anyString,
      taskId: anyString,
      role: enumOf(ROLES, 'ROLE_'),
      parts,
      metadata: struct,
      extensions: strings,
      referenceTaskIds: strings,
    },
    // ProtoJSON leaves out an empty list.
    { aliases: { parts: ['content'] }, required: dialect === 'jsonrpc-0.3' ? ['parts'] : [] },
  );
  const status = object({ state: taskState, message, timestamp: anyString }, { aliases: { message: ['update'] } });
  const artifact = object({
    artifactId: anyString,
    name: anyString,
    description: anyString,
    parts,
    metadata: struct,
    extensions: strings,
  });
  const task = object(
    {
      id: string,
      contextId: anyString,
      status,
      artifacts: anyListOf(artifact),
      history: anyListOf(message),
      metadata: struct,
    },
    { required: ['id'] },
  );
  const about = { taskId: anyString, contextId: anyString, metadata: struct };
  const statusFields = object({ ...about, status, final: anyBoolean }, { required: ['status'] });
  const statusUpdate: MessageReader = (value, path) => {
    const { final = dialect === 'rest-0.3' ? false : undefined, ...update } = statusFields(value, path);
    if (final === undefined || final === isTerminal((update.status as JsonObject).state)) return update;
    return { ...update, metadata: { ...(update.metadata as JsonObject), [FINAL]: final } };
  };
  const artifactUpdate = object(
    { ...about, artifact, append: anyBoolean, lastChunk: anyBoolean },
    { required: ['artifact'] },
  );

  const reply: MessageReader = (value, path) => {
    const read = message(value, path);
    if (read.parts === undefined && !read.messageId) throw new FieldError(`${path}.parts`, 'is required');
    return read;
  };
  const members: Record<string, MessageReader> = { task, message: reply, statusUpdate, artifactUpdate };
  const wrapper = messageOf(members, { aliases: { message: ['msg'] }, keepUnknown });
  const event: MessageReader = (value, path) => {
    const kind = kindOf(struct(value, path));
    const read = kind ? { [kind]: members[kind]?.(value, path) } : wrapper(value, path);
    if (Object.keys(members).some((name) => name in read)) return read;
    const tagged = (value as JsonObject).kind != null;
    throw new FieldError(tagged ? `${path}.kind` : path, 'must be a task, a message or an update of a task');
  };

  const authenticationFields = messageOf({ scheme: string, schemes: strings, credentials: string });
  const authentication: FieldReader = (value, path) => {
    const { scheme, schemes, credentials } = authenticationFields(value, path);
    return defined({ scheme: scheme ?? (schemes as Json[] | undefined)?.[0], credentials });
  };
  const webhookFields = { id: anyString, url: anyString, token: anyString, authentication };
  const webhook = messageOf(webhookFields);
  // Only known members, since the gateway must find and replace every address in a webhook.
  const flat = messageOf({ ...webhookFields, taskId: anyString, tenant: anyString });
  const nested = messageOf(
    { taskId: string, name: string, pushNotificationConfig: webhook },
    { required: ['pushNotificationConfig'], aliases: { pushNotificationConfig: ['config'] } },
  );
  const taskWebhook: MessageReader = (value, path) => {
    // Drafts of 1.0, which some SDKs follow, nest the webhook as 0.3 does.
    const given = struct(value, path);
    const isNested = (given.pushNotificationConfig ?? given.push_notification_config ?? given.config) != null;
    if (keepUnknown && !isNested && (given.url ?? given.id) != null) return flat(value, path);
    const { taskId, name, pushNotificationConfig } = nested(value, path);
    const [, task, id] = /^tasks\/(.+?)\/pushNotificationConfigs\/(.+)?$/.exec(textOf(name)) ?? [];
    const config = pushNotificationConfig as JsonObject;
    return defined({ ...config, id: config.id || id || textOf(given.id) || undefined, taskId: taskId ?? task });
  };

  const taskPage = object({ tasks: anyListOf(task), nextPageToken: anyString, pageSize: int32, totalSize: int32 });
  const webhookPage = object({ configs: anyListOf(taskWebhook), nextPageToken: anyString });
  return { message, task, event, taskPage, webhook, taskWebhook, webhookPage };
}

const CURRENT = readersOf('jsonrpc-1.0');

export const READERS: Readonly<Record<Dialect, Readers>> = {
  'jsonrpc-1.0': CURRENT,
  'rest-1.0': CURRENT,
  'grpc-1.0': CURRENT,
  'jsonrpc-0.3': readersOf('jsonrpc-0.3'),
  'rest-0.3': readersOf('rest-0.3'),
};
