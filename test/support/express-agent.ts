import type { AgentCard } from '@a2a-js/sdk';
import {
  type DemoAgent,
  type DemoAgentOptions,
  demoCard,
  type ReceivedRequest,
  startDemoAgent,
} from '@tacet/loadtest/agent';
import { type Dialect, HTTP_DIALECTS } from '@tacet/shared/a2a';
import { Limits } from '@tacet/shared/http';

interface Options extends DemoAgentOptions {
  /** Where the agent is mounted, such as `/agents/demo`. */
  readonly path?: string;
  /** All four unless given. */
  readonly dialects?: readonly Dialect[];
  /** Changes the card before it is served. */
  readonly card?: (card: AgentCard) => AgentCard | Promise<AgentCard>;
  readonly onRequest?: (request: ReceivedRequest) => void;
}

/** The demo agent behind the official SDK's own Express handlers, which speak every dialect. */
export async function startExpressAgent(options: Options = {}): Promise<DemoAgent> {
  const { path = '', dialects = HTTP_DIALECTS } = options;
  const { default: express } = await import('express');
  const { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } = await import('@a2a-js/sdk/server/express');

  const agent = await startDemoAgent(options, {
    card: (origin) => (options.card ?? ((card) => card))(demoCard(origin + path, dialects)),
    listener(requestHandler, note) {
      const app = express();
      app.use(express.json({ limit: Limits.requestBytes, type: ['application/json', 'application/a2a+json'] }));
      app.use(({ method, originalUrl, headers, body }, _response, next) => {
        const request = { method, path: originalUrl, headers, body };
        note(request);
        options.onRequest?.(request);
        next();
      });

      const legacyCompat = { enabled: dialects.some((dialect) => dialect.endsWith('0.3')) };
      const serving = { requestHandler, legacyCompat, userBuilder: UserBuilder.noAuthentication };
      app.use(
        `${path}/.well-known/agent-card.json`,
        agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }),
      );
      if (dialects.some((dialect) => dialect.startsWith('jsonrpc')))
        app.use(`${path}/jsonrpc`, jsonRpcHandler(serving));
      if (dialects.some((dialect) => dialect.startsWith('rest'))) app.use(`${path}/rest`, restHandler(serving));
      return app;
    },
  });
  return { ...agent, url: agent.url + path };
}
