import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { AgentCard, Task } from '@a2a-js/sdk';
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from '@a2a-js/sdk/server';
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from '@a2a-js/sdk/server/express';
import express from 'express';
import { onTestFinished } from 'vitest';
import { CHANNEL_PATH, channelEndpoint, delegationOf, type Verifier, withDelegation } from '../../src/index.ts';

/** An SDK agent behind the middleware, until the test ends. `seen` holds what its executor was given. */
export async function startGuardedAgent(verifier: Verifier) {
  const app = express();
  const server = createServer(app).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const url = `http://127.0.0.1:${(server.address() as any).port}`;
  const card = AgentCard.fromJSON({
    name: 'guarded',
    description: 'Verifies delegation itself.',
    version: '1',
    supportedInterfaces: [
      { url: `${url}/rpc`, protocolBinding: 'JSONRPC', protocolVersion: '1.0' },
      { url: `${url}/rest`, protocolBinding: 'HTTP+JSON', protocolVersion: '1.0' },
    ],
    capabilities: { streaming: true, pushNotifications: true },
  });
  const seen: any[] = [];
  const inner = new DefaultRequestHandler(card, new InMemoryTaskStore(), {
    async execute({ context, taskId, contextId, userMessage }, events) {
      seen.push(delegationOf(context));
      const status = { state: 'TASK_STATE_COMPLETED' };
      const artifacts = [{ artifactId: randomUUID(), parts: [{ text: 'done' }] }];
      events.publish(
        AgentEvent.task({ ...Task.fromJSON({ id: taskId, contextId, status, artifacts }), history: [userMessage] }),
      );
      events.finished();
    },
    cancelTask: async () => {},
  });
  const serving = { requestHandler: withDelegation(inner, verifier), userBuilder: UserBuilder.noAuthentication };
  app.get(CHANNEL_PATH, channelEndpoint(verifier));
  app.use('/.well-known/agent-card.json', agentCardHandler({ agentCardProvider: serving.requestHandler }));
  app.use('/rpc', jsonRpcHandler(serving));
  app.use('/rest', restHandler(serving));
  return { url, seen };
}
