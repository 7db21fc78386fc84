/**
 * Callers that send and expect what the clients of the official SDKs do, as read in their source:
 * Python 0.3.26 and 1.1, Go 0.3.15 and 2.3, Java 1.2 and .NET 1.0 preview 2.
 */
import { randomUUID } from 'node:crypto';
import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { StreamResponse, Task, TaskPushNotificationConfig } from '@a2a-js/sdk';
import { expect } from 'vitest';

export interface Sdk {
  headers: Record<string, string>;
  /** It reads a stream's answer as JSON when that is its type. Otherwise it throws, or finds no events. */
  plainStream: 'read' | 'thrown' | 'empty';
  /** It reads the errors of HTTP+JSON only under `application/json`. */
  plainErrors?: boolean;
  /** It takes no status of success but 200. */
  only200?: boolean;
  /** Its protobuf parser refuses unknown members. */
  strict?: boolean;
  /** It puts a webhook in a member of its own. */
  nested?: boolean;
  /** Its name for the filter by time, in a query. */
  after?: string;
}

const v1 = { 'a2a-version': '1.0' };
const h2c = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': 'AAEAAEAAAAIAAAAB' };
const python = { 'user-agent': 'python-httpx/0.28.1', accept: '*/*' };
const go = { 'user-agent': 'Go-http-client/1.1', accept: 'application/json' };

export const SDKS = {
  Python: { headers: { ...v1, ...python }, plainStream: 'read', strict: true },
  Go: { headers: { ...v1, ...go }, plainStream: 'empty', plainErrors: true, only200: true, after: 'lastUpdatedAfter' },
  Java: { headers: { ...v1, ...h2c, 'user-agent': 'Java-http-client/21' }, plainStream: 'read', strict: true },
  '.NET': { headers: v1, plainStream: 'empty', plainErrors: true, nested: true },
} satisfies Record<string, Sdk>;

export const LEGACY_SDKS = {
  Python: { headers: python, plainStream: 'thrown' },
  Go: { headers: go, plainStream: 'empty', only200: true },
} satisfies Record<string, Sdk>;

/** One exchange, with no header but the SDK's own. Resolves to the answer's documents, and rejects with an error's name or code. */
export async function exchange(sdk: Sdk, verb: string, url: string, body?: unknown, streaming = false): Promise<any[]> {
  const headers = {
    ...sdk.headers,
    ...(body !== undefined && { 'content-type': 'application/json; charset=utf-8' }),
    ...(streaming && { accept: 'text/event-stream' }),
  };
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request(url, { method: verb, headers }, resolve).on('error', reject).end(JSON.stringify(body));
  });
  const [status, type, content] = [response.statusCode!, response.headers['content-type'] ?? '', await text(response)];
  if (status >= 300 || (sdk.only200 && status !== 200)) {
    const { error } = sdk.plainErrors && type !== 'application/json' ? ({} as any) : JSON.parse(content);
    throw error?.details?.find(({ domain }: any) => domain === 'a2a-protocol.org')?.reason ?? status;
  }
  const isStream = type.startsWith('text/event-stream');
  if (streaming && !isStream && sdk.plainStream === 'thrown') throw 'not a stream';
  const isPlain = !streaming || (!isStream && sdk.plainStream === 'read');
  const documents = isPlain ? [content] : [...content.matchAll(/^data: ?([^\n]*)/gm)].map(([, data]) => data!);
  return documents.map((each) => JSON.parse(each));
}

export async function jsonRpc(sdk: Sdk, url: string, method: string, params: object) {
  const id = randomUUID();
  const streaming = /stream|subscribe/i.test(method);
  return (await exchange(sdk, 'POST', url, { jsonrpc: '2.0', id, method, params }, streaming)).map((response) => {
    expect(response.id).toBe(id);
    if (response.error) throw response.error.code;
    return response.result;
  });
}

/** The operations of 1.0 that the SDK would make, over either binding. */
export function currentCaller(sdk: Sdk, binding: 'jsonrpc' | 'rest', base: string) {
  async function call(type: any, method: string, route: string, params: object, body?: object) {
    const [verb, path] = route.split(' ');
    const results = await (binding === 'jsonrpc'
      ? jsonRpc(sdk, `${base}/`, method, params)
      : exchange(sdk, verb!, base + path, body, /:stream|:subscribe/.test(route)));
    if (sdk.strict && type) {
      const known = (value: unknown) =>
        JSON.parse(JSON.stringify(value), (_, member) => (member?.length === 0 ? undefined : member || undefined));
      for (const result of results) expect(known(type.toJSON(type.fromJSON(result)))).toMatchObject(known(result));
    }
    return results;
  }
  const hookOf = ([config]: any[]) => (sdk.nested ? { ...config.pushNotificationConfig, id: config.id } : config);
  const sending = (order: string, hook?: object) => ({
    message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text: order }, { text: 'a' }, { text: 'b' }] },
    configuration: {
      returnImmediately: order === 'hold',
      [sdk.nested ? 'pushNotificationConfig' : 'taskPushNotificationConfig']: hook,
    },
  });
  const hooks = (taskId: string) => `/tasks/${taskId}/pushNotificationConfigs`;
  return {
    async send(order: string, hook?: object) {
      const params = sending(order, hook);
      return (await call(StreamResponse, 'SendMessage', 'POST /message:send', params, params))[0].task;
    },
    stream: (order: string, params = sending(order)) =>
      call(StreamResponse, 'SendStreamingMessage', 'POST /message:stream', params, params),
    subscribe: (id: string) => call(StreamResponse, 'SubscribeToTask', `POST /tasks/${id}:subscribe`, { id }),
    get: async (id: string) =>
      (await call(Task, 'GetTask', `GET /tasks/${id}?historyLength=1`, { id, historyLength: 1 }))[0],
    cancel: async (id: string) => (await call(Task, 'CancelTask', `POST /tasks/${id}:cancel`, { id }))[0],
    async list(contextId: string, after: string) {
      const query = new URLSearchParams({ contextId, [sdk.after ?? 'statusTimestampAfter']: after });
      const params = { contextId, statusTimestampAfter: after };
      return (await call(undefined, 'ListTasks', `GET /tasks?${query}`, params))[0];
    },
    async setHook(taskId: string, hook: { id: string; url: string }) {
      const params = sdk.nested ? { taskId, configId: hook.id, config: { url: hook.url } } : { taskId, ...hook };
      const method = 'CreateTaskPushNotificationConfig';
      return hookOf(
        await call(TaskPushNotificationConfig, method, `POST ${hooks(taskId)}`, params, sdk.nested ? hook : params),
      );
    },
    getHook: async (taskId: string, id: string) =>
      hookOf(
        await call(TaskPushNotificationConfig, 'GetTaskPushNotificationConfig', `GET ${hooks(taskId)}/${id}`, {
          taskId,
          id,
        }),
      ),
    deleteHook: (taskId: string, id: string) =>
      call(undefined, 'DeleteTaskPushNotificationConfig', `DELETE ${hooks(taskId)}/${id}`, { taskId, id }),
  };
}
