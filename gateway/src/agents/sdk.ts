import * as a2a from '@a2a-js/sdk';
import { RestTransportFactory, type Transport } from '@a2a-js/sdk/client';
import { LegacyJsonRpcTransport, LegacyRestTransport } from '@a2a-js/sdk/compat/v0_3/client';
import type { Dialect, Json, JsonObject } from '@tacet/shared/a2a';
import type { A2AMethod } from '@tacet/shared/call';

type StreamingMethod = 'SendStreamingMessage' | 'SubscribeToTask';
type UnaryMethod = Exclude<A2AMethod, StreamingMethod>;

/** Each method from ProtoJSON to the SDK's objects and back. */
const UNARY: Record<UnaryMethod, (transport: Transport, params: JsonObject) => Promise<unknown>> = {
  async SendMessage(transport, params): Promise<unknown> {
    const result = await transport.sendMessage(a2a.SendMessageRequest.fromJSON(params));
    return 'messageId' in result ? { message: a2a.Message.toJSON(result) } : { task: a2a.Task.toJSON(result) };
  },
  async GetTask(transport, params): Promise<unknown> {
    return a2a.Task.toJSON(await transport.getTask(a2a.GetTaskRequest.fromJSON(params)));
  },
  async ListTasks(transport, params): Promise<unknown> {
    const page = await transport.listTasks(a2a.ListTasksRequest.fromJSON(params));
    // All four members are required even when they hold their defaults (A2A §3.1.4).
    return { ...page, tasks: page.tasks.map((task) => a2a.Task.toJSON(task)) };
  },
  async CancelTask(transport, params): Promise<unknown> {
    return a2a.Task.toJSON(await transport.cancelTask(a2a.CancelTaskRequest.fromJSON(params)));
  },
  async CreateTaskPushNotificationConfig(transport, params): Promise<unknown> {
    const config = a2a.TaskPushNotificationConfig.fromJSON(params);
    return a2a.TaskPushNotificationConfig.toJSON(await transport.createTaskPushNotificationConfig(config));
  },
  async GetTaskPushNotificationConfig(transport, params): Promise<unknown> {
    const request = a2a.GetTaskPushNotificationConfigRequest.fromJSON(params);
    return a2a.TaskPushNotificationConfig.toJSON(await transport.getTaskPushNotificationConfig(request));
  },
  async ListTaskPushNotificationConfigs(transport, params): Promise<unknown> {
    const request = a2a.ListTaskPushNotificationConfigsRequest.fromJSON(params);
    return a2a.ListTaskPushNotificationConfigsResponse.toJSON(await transport.listTaskPushNotificationConfig(request));
  },
  async DeleteTaskPushNotificationConfig(transport, params): Promise<unknown> {
    await transport.deleteTaskPushNotificationConfig(a2a.DeleteTaskPushNotificationConfigRequest.fromJSON(params));
    return null;
  },
  async GetExtendedAgentCard(transport, params): Promise<unknown> {
    return a2a.AgentCard.toJSON(await transport.getExtendedAgentCard(a2a.GetExtendedAgentCardRequest.fromJSON(params)));
  },
};

export async function transportFor(
  dialect: Exclude<Dialect, 'jsonrpc-1.0'>,
  url: URL,
  fetchImpl: typeof fetch,
): Promise<Transport> {
  const options = { endpoint: url.href, fetchImpl };
  if (dialect === 'jsonrpc-0.3') return new LegacyJsonRpcTransport(options);
  if (dialect === 'rest-0.3') return new LegacyRestTransport(options);
  return new RestTransportFactory({ fetchImpl }).create(url.href, a2a.AgentCard.fromJSON({}));
}

export function callUnary(transport: Transport, method: UnaryMethod, params: JsonObject): Promise<Json> {
  return UNARY[method](transport, params) as Promise<Json>;
}

export async function* callStreaming(
  transport: Transport,
  method: StreamingMethod,
  params: JsonObject,
): AsyncGenerator<Json> {
  const events =
    method === 'SubscribeToTask'
      ? transport.resubscribeTask(a2a.SubscribeToTaskRequest.fromJSON(params))
      : transport.sendMessageStream(a2a.SendMessageRequest.fromJSON(params));
  for await (const event of events) yield a2a.StreamResponse.toJSON(event) as Json;
}
