import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import { AgentCard, Message } from '@a2a-js/sdk';
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore, STATE_HEADERS_KEY } from '@a2a-js/sdk/server';
import { agentListener } from '@tacet/loadtest/agent';
import { listenOnLoopback } from '@tacet/loadtest/rig';

export interface SmallAgent {
  readonly url: string;
  close(): Promise<void>;
}

/** An agent on the official SDK that answers text with text. It knows nothing of cA2A but what its headers say. */
export async function startSmallAgent(
  name: string,
  answer: (text: string, headers: IncomingHttpHeaders) => Promise<string>,
): Promise<SmallAgent> {
  const server = createServer();
  const url = `http://${await listenOnLoopback(server)}`;

  const card = AgentCard.fromJSON({
    name,
    description: `The ${name} agent of the delegation demo.`,
    version: '1.0.0',
    supportedInterfaces: [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
    capabilities: {},
    defaultInputModes: ['text/plain'],
    defaultOutputModes: ['text/plain'],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), {
    async execute({ userMessage, contextId, context }, events): Promise<void> {
      const asked = userMessage.parts.map(({ content }) => (content?.$case === 'text' ? content.value : '')).join('');
      const parts = [{ text: await answer(asked, context.state.get(STATE_HEADERS_KEY) as IncomingHttpHeaders) }];
      events.publish(
        AgentEvent.message(Message.fromJSON({ messageId: randomUUID(), contextId, role: 'ROLE_AGENT', parts })),
      );
      events.finished();
    },
    cancelTask: async () => {},
  });
  server.on('request', agentListener(requestHandler));

  return {
    url,
    async close(): Promise<void> {
      server.closeAllConnections();
      await once(server.close(), 'close');
    },
  };
}
