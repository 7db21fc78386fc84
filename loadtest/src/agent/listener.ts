import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import { A2A_VERSION_HEADER, Extensions, formatSSEEvent, HTTP_EXTENSION_HEADER, SSE_HEADERS } from '@a2a-js/sdk';
import {
  type A2ARequestHandler,
  defaultServerCallContextBuilder,
  JsonRpcTransportHandler,
  UnauthenticatedUser,
  validateVersion,
} from '@a2a-js/sdk/server';
import { readBody } from '@tacet/runtime/net';
import { Limits } from '@tacet/shared/http';

/**
 * Serves an agent of the official SDK on `node:http`: its card, and A2A 1.0 over JSON-RPC at any other path.
 * The SDK's own listeners need Express, which is some sixty packages. `onRequest` is given the parsed body, if any.
 */
export function agentListener(
  agent: A2ARequestHandler,
  onRequest?: (request: IncomingMessage, body: unknown) => void,
): RequestListener {
  const transport = new JsonRpcTransportHandler(agent);

  async function call(
    { headers }: IncomingMessage,
    body: Record<string, unknown>,
    response: ServerResponse,
  ): Promise<void> {
    const header = (name: string): string | undefined => headers[name.toLowerCase()]?.toString();
    const context = defaultServerCallContextBuilder({
      extensions: Extensions.parseServiceParameter(header(HTTP_EXTENSION_HEADER)),
      user: new UnauthenticatedUser(),
      headers,
      requestedVersion: header(A2A_VERSION_HEADER),
    });
    validateVersion(context.requestedVersion, await agent.getAgentCard(), 'JSONRPC');
    const reply = await transport.handle(body, context);
    if (context.activatedExtensions) response.setHeader(HTTP_EXTENSION_HEADER, [...context.activatedExtensions]);
    if (!(Symbol.asyncIterator in reply)) return sendJson(response, reply);
    // The head waits for the first event, so that a stream that fails at once is answered with plain JSON.
    for await (const event of reply) {
      if (!response.headersSent) response.writeHead(200, SSE_HEADERS).flushHeaders();
      response.write(formatSSEEvent(event));
    }
    response.end();
  }

  return async (request, response) => {
    let body: Record<string, unknown> | undefined;
    try {
      if (request.method === 'POST') body = JSON.parse((await readBody(request, Limits.requestBytes)).toString());
      onRequest?.(request, body);
      if (body) await call(request, body, response);
      else if (request.url?.endsWith('/.well-known/agent-card.json')) sendJson(response, await agent.getAgentCard());
      else response.writeHead(404).end();
    } catch (error) {
      const failure = { jsonrpc: '2.0', id: body?.id ?? null, error: JsonRpcTransportHandler.mapToJSONRPCError(error) };
      if (response.headersSent) response.end(formatSSEEvent(failure));
      else sendJson(response, failure);
    }
  };
}

function sendJson(response: ServerResponse, value: unknown): void {
  response.setHeader('Content-Type', 'application/json; charset=utf-8').end(JSON.stringify(value));
}
