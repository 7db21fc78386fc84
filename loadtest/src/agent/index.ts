/** An ordinary agent on the official SDK that knows nothing of tacet, for the demo, benchmarks and tests. */
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { AgentCard } from '@a2a-js/sdk';
import { createLegacyAwarePushNotificationSender } from '@a2a-js/sdk/compat/v0_3/server';
import {
  type A2ARequestHandler,
  DefaultRequestHandler,
  InMemoryPushNotificationStore,
  InMemoryTaskStore,
} from '@a2a-js/sdk/server';
import { demoCard, extendedCard } from './card.ts';
import { DemoExecutor } from './executor.ts';
import { agentListener } from './listener.ts';

export { DEMO_EXTENSION } from './executor.ts';
export { saying } from './saying.ts';
export { agentListener, demoCard };

export interface ReceivedRequest {
  readonly method: string;
  readonly path: string;
  readonly headers: IncomingHttpHeaders;
  /** Parsed, if the request had JSON. */
  readonly body: unknown;
}

export interface DemoAgentOptions {
  readonly port?: number;
  /** Whether to fill `received`. On unless turned off. */
  readonly record?: boolean;
}

/** How the agent is put on HTTP. */
interface Hosting {
  card(origin: string): AgentCard | Promise<AgentCard>;
  listener(agent: A2ARequestHandler, note: (request: ReceivedRequest) => void): RequestListener;
}

const JSON_RPC: Hosting = {
  card: (origin) => demoCard(origin, ['jsonrpc-1.0']),
  listener: (agent, note) =>
    agentListener(agent, ({ method = '', url = '', headers }, body) => note({ method, path: url, headers, body })),
};

export interface DemoAgent {
  /** The base that holds the card. */
  readonly url: string;
  /** The last thousand requests. */
  readonly received: ReceivedRequest[];
  close(): Promise<void>;
}

const RECORDED = 1000;

/**
 * Starts the agent on loopback. It completes a task whose artifact repeats the message, unless the text is one of:
 *
 * - `reply TEXT`: answers with a message and no task
 * - `stream N [GAP_MS]`: sends N artifact chunks
 * - `tokens N [GAP_MS]`: the same, each of 2 to 7 random characters
 * - `delay MS`: works that long first
 * - `bytes N`: answers with N random characters
 * - `ask`: waits for input, `hold`: works until cancelled, `fail`: fails
 */
export async function startDemoAgent(
  { port = 0, record = true }: DemoAgentOptions = {},
  hosting: Hosting = JSON_RPC,
): Promise<DemoAgent> {
  const server = createServer().listen(port, '127.0.0.1');
  await once(server, 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

  const card = await hosting.card(url);
  const executor = new DemoExecutor();
  const webhooks = new InMemoryPushNotificationStore();
  const requestHandler = new DefaultRequestHandler(
    card,
    new InMemoryTaskStore(),
    executor,
    undefined,
    webhooks,
    createLegacyAwarePushNotificationSender(webhooks),
    async () => extendedCard(card),
  );

  const received: ReceivedRequest[] = [];
  const note = (request: ReceivedRequest): void => {
    if (record && received.push(request) > RECORDED) received.shift();
  };
  server.on('request', hosting.listener(requestHandler, note));

  return {
    url,
    received,
    async close(): Promise<void> {
      executor.stop();
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
    },
  };
}
