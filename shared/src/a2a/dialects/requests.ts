import { anyBoolean, anyListOf, anyString, defined, int32, messageOf, string, struct } from '../fields.ts';
import { isObject, type JsonObject } from '../json.ts';
import { type A2AMethod, isSend } from '../methods.ts';
import { asParams, normaliseParams } from '../params.ts';
import { type Dialect, isLegacy } from '../protocol.ts';
import { READERS, taskState } from './read.ts';
import { type LegacyDialect, WRITERS } from './write.ts';

/**
 * A request's params, as a caller of this dialect wrote them, in the one spelling of 1.0. For HTTP+JSON they are the
 * body, the query and the path's ids together. Throws INVALID_PARAMS with the name of a field that it cannot read.
 */
export function readParams(dialect: Dialect, method: A2AMethod, params: JsonObject): JsonObject {
  if (!isLegacy(dialect)) return normaliseParams(method, params);
  return normaliseParams(method, { ...asParams(() => fromLegacy(dialect, method, params)), tenant: params.tenant });
}

function fromLegacy(dialect: LegacyDialect, method: A2AMethod, params: JsonObject): JsonObject {
  if (isSend(method)) return sendFromLegacy(dialect, params);
  if (method === 'ListTasks') {
    const { status, lastUpdatedAfter } = LIST_FILTERS(params, 'params');
    return defined({ ...params, status, statusTimestampAfter: lastUpdatedAfter });
  }
  if (method === 'CreateTaskPushNotificationConfig') {
    // Over HTTP+JSON some clients send the whole request message, and others only its `config`.
    const { taskWebhook } = READERS[dialect];
    const config = isObject(params.config)
      ? taskWebhook(params.config, 'params.config')
      : taskWebhook(params, 'params');
    const id = config.id ?? params.configId ?? params.config_id;
    return { ...config, id, taskId: params.taskId ?? config.taskId };
  }
  if (dialect === 'rest-0.3' || !method.includes('PushNotificationConfig')) return params;
  const { id, pushNotificationConfigId } = WEBHOOK_IDS(params, 'params');
  return { taskId: id, id: pushNotificationConfigId };
}

const LIST_FILTERS = messageOf({ status: taskState, lastUpdatedAfter: string });
const WEBHOOK_IDS = messageOf({ id: string, pushNotificationConfigId: string }, { required: ['id'] });

function sendFromLegacy(dialect: LegacyDialect, params: JsonObject): JsonObject {
  const { message, webhook } = READERS[dialect];
  const configuration = messageOf(
    {
      acceptedOutputModes: anyListOf(anyString),
      taskPushNotificationConfig: webhook,
      historyLength: int32,
      blocking: anyBoolean,
    },
    { aliases: { taskPushNotificationConfig: ['pushNotificationConfig', 'pushNotification'] } },
  );
  const send = messageOf(
    { message, configuration, metadata: struct },
    { required: ['message'], aliases: { message: ['request'] } },
  )(params, 'params');
  if (!isObject(send.configuration)) return send;
  // Over JSON-RPC a server waits unless told not to. Protobuf cannot tell false or 0 from absent, and leaves them out.
  const proto = dialect === 'rest-0.3';
  const { blocking = !proto, historyLength, ...rest } = send.configuration;
  const history = proto && historyLength === 0 ? undefined : historyLength;
  return { ...send, configuration: { ...rest, historyLength: history, returnImmediately: !blocking } };
}

/** Normalised params as an agent of this dialect expects them. For HTTP+JSON, see `writeRestRequest`. */
export function writeParams(dialect: Dialect, method: A2AMethod, params: JsonObject): JsonObject {
  if (!isLegacy(dialect)) return params;
  const { message, webhook, taskWebhook } = WRITERS[dialect];
  const proto = dialect === 'rest-0.3';
  const { tenant, ...rest } = params;
  if (isSend(method)) {
    const given = (params.configuration ?? {}) as JsonObject;
    const inline = given.taskPushNotificationConfig;
    // Servers differ on whether they wait unless told, and those of 0.2 need the list of modes.
    const configuration = defined({
      acceptedOutputModes: given.acceptedOutputModes ?? [],
      [proto ? 'pushNotification' : 'pushNotificationConfig']: isObject(inline) ? webhook(inline) : undefined,
      historyLength: given.historyLength,
      blocking: !given.returnImmediately,
    });
    const written = message({ role: 'ROLE_USER', ...(params.message as JsonObject) });
    return defined({ message: written, configuration, metadata: params.metadata });
  }
  if (method === 'CreateTaskPushNotificationConfig') {
    const config = taskWebhook(params);
    return proto ? { parent: `tasks/${params.taskId}`, configId: params.id ?? params.taskId, config } : config;
  }
  if (proto) return method === 'CancelTask' ? { name: `tasks/${params.id}` } : rest;
  if (!method.includes('PushNotificationConfig')) return rest;
  const fallback = method === 'DeleteTaskPushNotificationConfig' ? params.taskId : undefined;
  return defined({ id: params.taskId, pushNotificationConfigId: params.id ?? fallback });
}
