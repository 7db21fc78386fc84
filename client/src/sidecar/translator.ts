import { AgentCard, type StreamResponse } from '@a2a-js/sdk';
import type { A2ARequestHandler, ServerCallContext, User } from '@a2a-js/sdk/server';
import type { JsonObject } from '@tacet/shared/a2a';
import { plain } from '../calls/reply.ts';
import { WireTransport } from '../sdk/transport.ts';
import { DIALECTS_SERVED } from './card.ts';
import type { Exchange } from './exchange.ts';

/** The SDK hands its handler a user for each request, so the exchange travels as that. */
export class LocalCaller implements User {
  readonly isAuthenticated = false;
  readonly userName = '';
  readonly exchange: Exchange;

  constructor(exchange: Exchange) {
    this.exchange = exchange;
  }
}

/** The SDK checks requests against this card. It allows everything, so that the agent decides. */
const ANYTHING = AgentCard.fromJSON({
  supportedInterfaces: DIALECTS_SERVED,
  capabilities: { streaming: true, pushNotifications: true, extendedAgentCard: true },
});

function transportOf(context: ServerCallContext): WireTransport {
  const { exchange } = context.user as LocalCaller;
  const withTenant = (params: unknown): JsonObject => ({
    ...(params as JsonObject),
    ...(context.tenant ? { tenant: context.tenant } : {}),
  });
  return new WireTransport('', {
    async call(method, params): Promise<unknown> {
      try {
        return plain(await exchange.call(method, withTenant(params)));
      } catch (error) {
        exchange.fault = error;
        throw error;
      }
    },
    async *stream(method, params): AsyncGenerator<unknown> {
      try {
        for await (const event of exchange.stream(method, withTenant(params))) yield plain(event);
      } catch (error) {
        // Not thrown, since the SDK would print it, with whatever the agent put in it.
        exchange.fault = error;
      }
    },
  });
}

type Events = AsyncGenerator<StreamResponse, void, undefined>;

/** What the SDK's server handlers call once they have translated a request into A2A 1.0. */
export const translator: A2ARequestHandler = {
  getAgentCard: async () => ANYTHING,
  getAuthenticatedExtendedAgentCard: (params, context) => transportOf(context).getExtendedAgentCard(params),
  sendMessage: (params, context) => transportOf(context).sendMessage(params),
  sendMessageStream: (params, context): Events => transportOf(context).sendMessageStream(params),
  resubscribe: (params, context): Events => transportOf(context).resubscribeTask(params),
  getTask: (params, context) => transportOf(context).getTask(params),
  listTasks: (params, context) => transportOf(context).listTasks(params),
  cancelTask: (params, context) => transportOf(context).cancelTask(params),
  createTaskPushNotificationConfig: (params, context) => transportOf(context).createTaskPushNotificationConfig(params),
  getTaskPushNotificationConfig: (params, context) => transportOf(context).getTaskPushNotificationConfig(params),
  listTaskPushNotificationConfigs: (params, context) => transportOf(context).listTaskPushNotificationConfig(params),
  deleteTaskPushNotificationConfig: (params, context) => transportOf(context).deleteTaskPushNotificationConfig(params),
};
