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
  type Message,
  SendMessageRequest,
  SendMessageResponse,
  StreamResponse,
  SubscribeToTaskRequest,
  Task,
  TaskPushNotificationConfig,
} from '@a2a-js/sdk';
import type { RequestOptions, Transport } from '@a2a-js/sdk/client';
import { InvalidAgentResponseError } from '@a2a-js/sdk/errors';
import type { A2AMethod } from '@tacet/shared/call';

/** Makes calls in the wire's dialect, and throws the SDK's errors. */
export interface Wire {
  call(method: A2AMethod, params: unknown, options?: RequestOptions): Promise<unknown>;
  stream(method: A2AMethod, params: unknown, options?: RequestOptions): AsyncIterable<unknown>;
}

type Events = AsyncGenerator<StreamResponse, void, undefined>;

/** Turns the SDK's values into ProtoJSON and back. Unlike the SDK's own transports, it takes events over 4 MiB. */
export class WireTransport implements Transport {
  readonly protocolName: string;
  readonly protocolVersion = A2A_PROTOCOL_VERSION;
  readonly #wire: Wire;

  constructor(protocolName: string, wire: Wire) {
    this.protocolName = protocolName;
    this.#wire = wire;
  }

  async sendMessage(params: SendMessageRequest, options?: RequestOptions): Promise<Message | Task> {
    const result = await this.#wire.call('SendMessage', SendMessageRequest.toJSON(params), options);
    const { payload } = SendMessageResponse.fromJSON(result);
    if (!payload) throw new InvalidAgentResponseError('The agent answered with neither a task nor a message.');
    return payload.value;
  }

  sendMessageStream(params: SendMessageRequest, options?: RequestOptions): Events {
    return this.#events('SendStreamingMessage', SendMessageRequest.toJSON(params), options);
  }

  resubscribeTask(params: SubscribeToTaskRequest, options?: RequestOptions): Events {
    return this.#events('SubscribeToTask', SubscribeToTaskRequest.toJSON(params), options);
  }

  async getTask(params: GetTaskRequest, options?: RequestOptions): Promise<Task> {
    return Task.fromJSON(await this.#wire.call('GetTask', GetTaskRequest.toJSON(params), options));
  }

  async listTasks(params: ListTasksRequest, options?: RequestOptions): Promise<ListTasksResponse> {
    return ListTasksResponse.fromJSON(await this.#wire.call('ListTasks', ListTasksRequest.toJSON(params), options));
  }

  async cancelTask(params: CancelTaskRequest, options?: RequestOptions): Promise<Task> {
    return Task.fromJSON(await this.#wire.call('CancelTask', CancelTaskRequest.toJSON(params), options));
  }

  async createTaskPushNotificationConfig(
    params: TaskPushNotificationConfig,
    options?: RequestOptions,
  ): Promise<TaskPushNotificationConfig> {
    const json = TaskPushNotificationConfig.toJSON(params);
    return TaskPushNotificationConfig.fromJSON(
      await this.#wire.call('CreateTaskPushNotificationConfig', json, options),
    );
  }

  async getTaskPushNotificationConfig(
    params: GetTaskPushNotificationConfigRequest,
    options?: RequestOptions,
  ): Promise<TaskPushNotificationConfig> {
    const json = GetTaskPushNotificationConfigRequest.toJSON(params);
    return TaskPushNotificationConfig.fromJSON(await this.#wire.call('GetTaskPushNotificationConfig', json, options));
  }

  async listTaskPushNotificationConfig(
    params: ListTaskPushNotificationConfigsRequest,
    options?: RequestOptions,
  ): Promise<ListTaskPushNotificationConfigsResponse> {
    const json = ListTaskPushNotificationConfigsRequest.toJSON(params);
    const result = await this.#wire.call('ListTaskPushNotificationConfigs', json, options);
    return ListTaskPushNotificationConfigsResponse.fromJSON(result);
  }

  async deleteTaskPushNotificationConfig(
    params: DeleteTaskPushNotificationConfigRequest,
    options?: RequestOptions,
  ): Promise<void> {
    const json = DeleteTaskPushNotificationConfigRequest.toJSON(params);
    await this.#wire.call('DeleteTaskPushNotificationConfig', json, options);
  }

  async getExtendedAgentCard(params: GetExtendedAgentCardRequest, options?: RequestOptions): Promise<AgentCard> {
    const json = GetExtendedAgentCardRequest.toJSON(params);
    return AgentCard.fromJSON(await this.#wire.call('GetExtendedAgentCard', json, options));
  }

  async *#events(method: A2AMethod, params: unknown, options?: RequestOptions): Events {
    for await (const event of this.#wire.stream(method, params, options)) yield StreamResponse.fromJSON(event);
  }
}
