import { randomUUID } from 'node:crypto';
import {
  createMcpHandler,
  isInitializeRequest,
  isLegacyRequest,
  WebStandardStreamableHTTPServerTransport as SessionTransport,
} from '@modelcontextprotocol/server';
import { AgentTools, MAX_MESSAGE_BYTES, type McpOptions } from './server.ts';

const MAX_SESSIONS = 64;
const BODY = { maxRequestBodySize: MAX_MESSAGE_BYTES };

export interface HttpMcp {
  fetch(request: Request): Promise<Response>;
  offer: AgentTools['offer'];
}

/**
 * Streamable HTTP, with no guard of its own. A host of an earlier revision gets a session, without which it could not
 * cancel, be asked a question or hear of new tools. One whose session has gone is served request by request.
 */
export function mcpOverHttp(options: McpOptions): HttpMcp {
  const tools = new AgentTools(options);
  const handler = createMcpHandler(() => tools.server({ lasting: false }), BODY);
  /** The least recently used first. */
  const sessions = new Map<string, SessionTransport>();
  tools.onChange(() => handler.notify.toolsChanged());
  void options.session
    .then((session) => session.closed)
    .then(() => {
      tools.close();
      return Promise.allSettled([handler.close(), ...[...sessions.values()].map((each) => each.close())]);
    });

  async function newSession(): Promise<SessionTransport> {
    const id = randomUUID();
    const transport = new SessionTransport({ ...BODY, sessionIdGenerator: () => id });
    transport.onclose = () => sessions.delete(id);
    sessions.set(id, transport);
    if (sessions.size > MAX_SESSIONS) await sessions.values().next().value?.close();
    await tools.server({ lasting: true }).connect(transport);
    return transport;
  }

  async function serve(request: Request): Promise<Response> {
    const id = request.headers.get('mcp-session-id') ?? '';
    const session = sessions.get(id);
    if (session) {
      sessions.delete(id);
      sessions.set(id, session);
      return session.handleRequest(request);
    }
    // The first test has read the body within its limit.
    const opens =
      (await isLegacyRequest(request, undefined, BODY)) &&
      isInitializeRequest(
        await request
          .clone()
          .json()
          .catch(() => undefined),
      );
    return opens ? (await newSession()).handleRequest(request) : handler.fetch(request);
  }

  return { fetch: serve, offer: (addresses) => tools.offer(addresses) };
}
