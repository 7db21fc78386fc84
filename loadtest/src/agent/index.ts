/** An ordinary agent on the official SDK that knows nothing of tacet, for the demo, benchmarks and tests. */
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { AgentCard } from '@a2a-js/sdk';
import { createLegacyAwarePushNotificationSender } from '@a2a-js/sdk/compat/v0_3/server';
import { DefaultRequestHandler, InMemoryPushNotificationStore, InMemoryTaskStore } from '@a2a-js/sdk/server';
import { DIALECTS, type Dialect } from '@tacet/shared/a2a';
import { Limits } from '@tacet/shared/http';
import { demoCard, extendedCard } from './card.ts';
import { DemoExecutor } from './executor.ts';

export { DEMO_EXTENSION } from './executor.ts';

export interface ReceivedRequest {
  readonly method: string;
  readonly path: string;
  readonly headers: IncomingHttpHeaders;
  /** Parsed, if the request had JSON. */
  readonly body: unknown;
}

export interface DemoAgentOptions {
  readonly port?: number;
  /** Where the agent is mounted, such as `/agents/demo`. */
  readonly path?: string;
  /** All four unless given. */
  readonly dialects?: readonly Dialect[];
  /** Changes the card before it is served. */
  readonly card?: (card: AgentCard) => AgentCard | Promise<AgentCard>;
  readonly onRequest?: (request: ReceivedRequest) => void;
  /** Whether to fill `received`. On unless turned off. */
  readonly record?: boolean;
}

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
 * - `delay MS`: works that long first
 * - `bytes N`: answers with N characters
 * - `ask`: waits for input, `hold`: works until cancelled, `fail`: fails
 */
export async function startDemoAgent(options: DemoAgentOptions = {}): Promise<DemoAgent> {
  const { port = 0, path = '', dialects = DIALECTS, record = true } = options;
  const { default: express } = await import('express');
  const { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } = await import('@a2a-js/sdk/server/express');

  const app = express();
  const server = createServer(app).listen(port, '127.0.0.1');
  await once(server, 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`;

  const card = (await options.card?.(demoCard(url, dialects))) ?? demoCard(url, dialects);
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
  app.use(express.json({ limit: Limits.requestBytes, type: ['application/json', 'application/a2a+json'] }));
  app.use(({ method, originalUrl, headers, body }, _response, next) => {
    const request = { method, path: originalUrl, headers, body };
    if (record && received.push(request) > RECORDED) received.shift();
    options.onRequest?.(request);
    next();
  });

  const legacyCompat = { enabled: dialects.some((dialect) => dialect.endsWith('0.3')) };
  const serving = { requestHandler, legacyCompat, userBuilder: UserBuilder.noAuthentication };
  app.use(`${path}/.well-known/agent-card.json`, agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }));
  if (dialects.some((dialect) => dialect.startsWith('jsonrpc'))) app.use(`${path}/jsonrpc`, jsonRpcHandler(serving));
  if (dialects.some((dialect) => dialect.startsWith('rest'))) app.use(`${path}/rest`, restHandler(serving));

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
