import { FieldError, struct } from '../fields.ts';
import { isObject, type Json, type JsonObject } from '../json.ts';
import type { A2AMethod } from '../methods.ts';
import { type Dialect, isLegacy } from '../protocol.ts';
import { objectsIn } from '../walk.ts';
import { dualCard, legacyCard } from './legacy-card.ts';
import { READERS } from './read.ts';
import { takeFinal, WRITERS } from './write.ts';

/**
 * A method's result, or one event of its stream, in 1.0 ProtoJSON with one spelling. `data` and `metadata` are not
 * copied, so their numbers stay as written. A card is left to `readAgentCard`.
 * Throws a `FieldError` for whatever is not that result, so that it never passes as an empty one.
 */
export function readResult(dialect: Dialect, method: A2AMethod, result: Json | undefined): Json {
  const read = READERS[dialect];
  switch (method) {
    case 'SendMessage': {
      const event = read.event(result, 'result');
      if (!event.task && !event.message) throw new FieldError('result', 'must be a task or a message');
      return event;
    }
    case 'SendStreamingMessage':
    case 'SubscribeToTask':
      return read.event(result, 'result');
    case 'GetTask':
    case 'CancelTask':
      return read.task(result, 'result');
    case 'ListTasks':
      // All four members are required even when they hold their defaults (A2A §3.1.4).
      return {
        tasks: [],
        nextPageToken: '',
        pageSize: 0,
        totalSize: 0,
        ...page(read.taskPage(result, 'result'), result, 'tasks'),
      };
    case 'CreateTaskPushNotificationConfig':
    case 'GetTaskPushNotificationConfig':
      return read.taskWebhook(result, 'result');
    case 'ListTaskPushNotificationConfigs': {
      // Go writes an empty list as null.
      const listed = Array.isArray(result) || result === null ? { configs: result ?? [] } : result;
      return page(read.webhookPage(listed, 'result'), listed, 'configs');
    }
    case 'DeleteTaskPushNotificationConfig':
      return isObject(result) && !isLegacy(dialect) ? result : null;
    case 'GetExtendedAgentCard':
      return struct(result, 'result');
  }
}

/** ProtoJSON leaves out an empty list, but an object that holds something else in its place is no empty page. */
function page(read: JsonObject, written: Json | undefined, list: string): JsonObject {
  const other = Object.keys(written as JsonObject).some((name) => name !== list && !/(token|size)$/i.test(name));
  if (read[list] === undefined && other) throw new FieldError(`result.${list}`, 'is required');
  return read;
}

/** A 1.0 result or event as a caller of this dialect expects it, without JSON-RPC's envelope. */
export function writeResult(dialect: Dialect, method: A2AMethod, result: Json): Json {
  if (!isLegacy(dialect)) {
    if (!isObject(result) || !isObject(result.statusUpdate)) return result;
    return { ...result, statusUpdate: takeFinal(result.statusUpdate)[0] };
  }
  const write = WRITERS[dialect];
  const proto = dialect === 'rest-0.3';
  const read = readResult('jsonrpc-1.0', method, result) as JsonObject;
  switch (method) {
    case 'SendMessage':
    case 'SendStreamingMessage':
    case 'SubscribeToTask':
      return write.event(read);
    case 'GetTask':
    case 'CancelTask':
      return write.task(read);
    case 'ListTasks': {
      // In the spelling of Go's SDK, the only one with a list in 0.3.
      const { tasks, totalSize, pageSize, nextPageToken } = read;
      const counts = { total_size: totalSize, page_size: pageSize, next_page_token: nextPageToken };
      return { tasks: objectsIn(tasks).map(write.task), ...counts };
    }
    case 'CreateTaskPushNotificationConfig':
    case 'GetTaskPushNotificationConfig':
      return write.taskWebhook(read);
    case 'ListTaskPushNotificationConfigs': {
      const configs = objectsIn(read.configs).map(write.taskWebhook);
      return proto ? { configs, nextPageToken: read.nextPageToken ?? '' } : configs;
    }
    case 'DeleteTaskPushNotificationConfig':
      return proto ? {} : null;
    case 'GetExtendedAgentCard':
      // Over HTTP+JSON the JavaScript SDK reads schemes in protobuf's form, which 1.0 kept, and Python's in the other.
      return proto ? dualCard(read) : legacyCard(read);
  }
}
