import { defined } from '../fields.ts';
import { isObject, type Json, type JsonObject, RawData, textOf } from '../json.ts';
import { isTerminal } from '../protocol.ts';
import { FINAL, WRAPPED_DATA } from './read.ts';

type DialectWriter = (node: JsonObject) => JsonObject;

/** Each writes one of A2A's objects, given in 1.0 ProtoJSON with one spelling, as 0.3 has it. */
export interface Writers {
  readonly message: DialectWriter;
  readonly task: DialectWriter;
  readonly event: DialectWriter;
  readonly webhook: DialectWriter;
  readonly taskWebhook: DialectWriter;
}

export type LegacyDialect = 'jsonrpc-0.3' | 'rest-0.3';

function each(list: Json | undefined, write: DialectWriter): Json | undefined {
  return Array.isArray(list) ? list.map((item) => write(item as JsonObject)) : undefined;
}

/** A status update without the mark that carries 0.3's `final`, and that flag. */
export function takeFinal(update: JsonObject): [update: JsonObject, final: boolean] {
  const { [FINAL]: final, ...metadata } = isObject(update.metadata) ? update.metadata : ({} as JsonObject);
  if (typeof final !== 'boolean') return [update, isObject(update.status) && isTerminal(update.status.state)];
  return [defined({ ...update, metadata: Object.keys(metadata).length > 0 ? metadata : undefined }), final];
}

/** ProtoJSON also takes base64url and no padding, which a 0.3 reader need not. */
function standardBase64(text: string): string {
  const standard = /[-_]/.test(text) ? text.replaceAll('-', '+').replaceAll('_', '/') : text;
  return /\s/.test(standard) ? standard : standard.padEnd(Math.ceil(standard.length / 4) * 4, '=');
}

/** 0.3 has two JSON forms: its schema's, for JSON-RPC, and that of its own protobuf messages, for HTTP+JSON. */
function writersOf(dialect: LegacyDialect): Writers {
  const proto = dialect === 'rest-0.3';
  const tagged = (kind: string, node: JsonObject): JsonObject => defined(proto ? node : { kind, ...node });

  const part: DialectWriter = ({ text, raw, url, data, metadata, filename, mediaType }) => {
    if (raw !== undefined || url !== undefined) {
      const bytes = raw === undefined ? undefined : standardBase64(textOf(raw));
      const content = proto ? { fileWithBytes: bytes, fileWithUri: url } : { bytes, uri: url };
      const file = defined({ ...content, mimeType: mediaType || undefined, name: filename || undefined });
      return tagged('file', { file, metadata });
    }
    if (data === undefined) return tagged('text', { text: text ?? '', metadata });
    // The data of a large message is still bytes.
    const fits = isObject(data) || (data instanceof RawData && data.bytes[0] === '{'.charCodeAt(0));
    const object = fits ? data : { value: data };
    return tagged('data', {
      data: proto ? { data: object } : object,
      metadata: fits ? metadata : { ...(metadata as JsonObject), [WRAPPED_DATA]: true },
    });
  };

  const message: DialectWriter = ({ messageId = '', contextId, taskId, role, parts = [], ...rest }) => {
    const { metadata, extensions, referenceTaskIds } = rest;
    const user = role === 'ROLE_USER';
    // A strict reader refuses a member that the protobuf message lacks, as it does `referenceTaskIds`.
    const own = proto
      ? { role: user ? 'ROLE_USER' : 'ROLE_AGENT', content: each(parts, part) }
      : { role: user ? 'user' : 'agent', parts: each(parts, part), referenceTaskIds };
    const ids = { messageId, contextId: contextId || undefined, taskId: taskId || undefined };
    return tagged('message', { ...ids, ...own, metadata, extensions });
  };

  const status = (node: Json | undefined): JsonObject => {
    const { state = 'TASK_STATE_UNSPECIFIED', message: said, timestamp } = (node ?? {}) as JsonObject;
    const word = textOf(state).slice('TASK_STATE_'.length).replace('UNSPECIFIED', 'UNKNOWN');
    return defined({
      state: proto ? textOf(state).replace('CANCELED', 'CANCELLED') : word.toLowerCase().replace('_', '-'),
      message: isObject(said) ? message(said) : undefined,
      timestamp: timestamp || undefined,
    });
  };

  const artifact: DialectWriter = ({ artifactId = '', name, description, parts = [], metadata, extensions }) =>
    defined({ artifactId, name, description, parts: each(parts, part), metadata, extensions });

  const task: DialectWriter = (node) =>
    tagged('task', {
      id: node.id,
      contextId: node.contextId ?? '',
      status: status(node.status),
      artifacts: each(node.artifacts, artifact),
      history: each(node.history, message),
      metadata: node.metadata,
    });

  const statusUpdate: DialectWriter = (node) => {
    const [{ taskId = '', contextId = '', metadata }, final] = takeFinal(node);
    return tagged('status-update', { taskId, contextId, status: status(node.status), final, metadata });
  };

  const artifactUpdate: DialectWriter = ({
    taskId = '',
    contextId = '',
    append,
    lastChunk,
    metadata,
    artifact: made,
  }) =>
    tagged('artifact-update', {
      taskId,
      contextId,
      artifact: artifact(made as JsonObject),
      append,
      lastChunk,
      metadata,
    });

  const members = Object.entries({ task, message, statusUpdate, artifactUpdate });
  const event: DialectWriter = (node) => {
    const [name, write] = members.find(([member]) => isObject(node[member])) as [string, DialectWriter];
    const written = write(node[name] as JsonObject);
    return proto ? { [name]: written } : written;
  };

  const webhook: DialectWriter = ({ id, url = '', token, authentication: given }) => {
    const authentication = isObject(given)
      ? defined({ schemes: given.scheme ? [given.scheme] : [], credentials: given.credentials })
      : undefined;
    return defined({ id: id || undefined, url, token: token || undefined, authentication });
  };

  // Every 0.3 server gives a webhook without an id the id of its task.
  const taskWebhook: DialectWriter = (node) => ({
    ...(proto
      ? { name: `tasks/${node.taskId}/pushNotificationConfigs/${node.id || node.taskId}` }
      : { taskId: node.taskId ?? '' }),
    pushNotificationConfig: webhook(node),
  });

  return { message, task, event, webhook, taskWebhook };
}

export const WRITERS: Readonly<Record<LegacyDialect, Writers>> = {
  'jsonrpc-0.3': writersOf('jsonrpc-0.3'),
  'rest-0.3': writersOf('rest-0.3'),
};
