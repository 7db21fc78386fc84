import {
  A2A_PROTOCOL_VERSION,
  AgentCard,
  CancelTaskRequest,
  DeleteTaskPushNotificationConfigRequest,
  GetExtendedAgentCardRequest,
  GetTaskPushNotificationConfigRequest,
  GetTaskRequest,
  ListTaskPushNotificationConfigsRequest,
  ListTaskPushNotificationConfigsResponse,
  ListTasksRequest,
  ListTasksResponse,
  SendMessageRequest,
  SendMessageResponse,
  StreamResponse,
  SubscribeToTaskRequest,
  Task,
  TaskPushNotificationConfig,
} from '@a2a-js/sdk';
import type { RequestOptions, Transport } from '@a2a-js/sdk/client';
import { fromJsonRpcErrorResponse, InvalidAgentResponseError } from '@a2a-js/sdk/errors';
import { errorObject, type JsonObject, RpcError, reasonOf } from '@tacet/shared/a2a';
import type { A2AMethod } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { CallOptions, PrivateAgent } from '../calls/agent.ts';
import { plain } from '../calls/reply.ts';

type ToJson<T> = { toJSON(value: T): unknown };
type FromJson<T> = { fromJSON(json: unknown): T };
type Method<P, R> = (params: P, options?: RequestOptions) => R;

/** Turns the SDK's values into ProtoJSON and back. Unlike the SDK's own transports, it takes events over 4 MiB. */
export function transportTo(agent: PrivateAgent, protocolName: string): Transport {
  function call<P, R>(method: A2AMethod, request: ToJson<P>, response: FromJson<R>): Method<P, Promise<R>> {
    return async (params, options) => {
      const result = await agent.call(method, encode(request, params), callOptions(options)).catch(asSdkError);
      return response.fromJSON(plain(result));
    };
  }
  function stream<P>(
    method: A2AMethod,
    request: ToJson<P>,
  ): Method<P, AsyncGenerator<StreamResponse, void, undefined>> {
    return async function* (params, options) {
      try {
        const events = agent.stream(method, encode(request, params), callOptions(options));
        for await (const event of events) yield StreamResponse.fromJSON(plain(event));
      } catch (error) {
        asSdkError(error);
      }
    };
  }
  const send = call('SendMessage', SendMessageRequest, SendMessageResponse);
  const Config = TaskPushNotificationConfig;
  return {
    protocolName,
    protocolVersion: A2A_PROTOCOL_VERSION,
    sendMessage: async (params, options) => {
      const { payload } = await send(params, options);
      if (!payload) throw new InvalidAgentResponseError('The agent answered with neither a task nor a message.');
      return payload.value;
    },
    sendMessageStream: stream('SendStreamingMessage', SendMessageRequest),
    resubscribeTask: stream('SubscribeToTask', SubscribeToTaskRequest),
    getTask: call('GetTask', GetTaskRequest, Task),
    listTasks: call('ListTasks', ListTasksRequest, ListTasksResponse),
    cancelTask: call('CancelTask', CancelTaskRequest, Task),
    createTaskPushNotificationConfig: call('CreateTaskPushNotificationConfig', Config, Config),
    getTaskPushNotificationConfig: call('GetTaskPushNotificationConfig', GetTaskPushNotificationConfigRequest, Config),
    listTaskPushNotificationConfig: call(
      'ListTaskPushNotificationConfigs',
      ListTaskPushNotificationConfigsRequest,
      ListTaskPushNotificationConfigsResponse,
    ),
    deleteTaskPushNotificationConfig: call(
      'DeleteTaskPushNotificationConfig',
      DeleteTaskPushNotificationConfigRequest,
      { fromJSON: () => {} },
    ),
    getExtendedAgentCard: call('GetExtendedAgentCard', GetExtendedAgentCardRequest, AgentCard),
  };
}

/** The caller's metadata may hold dates and `undefined`, which become what any transport would make of them. */
const encode = <P>(request: ToJson<P>, params: P): JsonObject => JSON.parse(JSON.stringify(request.toJSON(params)));

function callOptions(options?: RequestOptions): CallOptions {
  return { headers: Object.entries(options?.serviceParameters ?? {}), signal: options?.signal };
}

/** Throws what the SDK's own transport would, with the reason as `code`. */
function asSdkError(error: unknown): never {
  if (!(error instanceof RpcError || error instanceof TacetError)) throw error;
  const fault = errorObject(error);
  const response = JSON.parse(JSON.stringify({ jsonrpc: '2.0', id: null, error: fault }));
  throw Object.assign(fromJsonRpcErrorResponse(response), { code: reasonOf(fault) });
}
