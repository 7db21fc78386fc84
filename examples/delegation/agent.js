// The smallest A2A agent, and the smallest caller. Neither holds any code of tacet's or of cA2A's.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

/** Serves `answer(text, headers)` on loopback. */
export async function startAgent(name, answer) {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;
  const card = {
    name,
    description: `The ${name} of the delegation example.`,
    version: '1.0.0',
    supportedInterfaces: [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
    capabilities: {},
    defaultInputModes: ['text/plain'],
    defaultOutputModes: ['text/plain'],
    skills: [],
  };
  async function reply(request) {
    if (request.method === 'GET') return card;
    const { id, params } = await json(request);
    try {
      const parts = [{ text: await answer(params.message.parts[0].text, request.headers) }];
      return { jsonrpc: '2.0', id, result: { message: { messageId: randomUUID(), role: 'ROLE_AGENT', parts } } };
    } catch (error) {
      return { jsonrpc: '2.0', id, error: { code: -32603, message: error.message } };
    }
  }
  server.on('request', (request, response) =>
    reply(request).then(
      (body) => response.setHeader('content-type', 'application/json').end(JSON.stringify(body)),
      () => response.writeHead(400).end(),
    ),
  );
  return { url, close: () => server.close().closeAllConnections() };
}

/** Sends text to the agent behind a sidecar, and returns its answer. */
export async function send(sidecar, text, headers = {}) {
  const message = { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }] };
  const response = await fetch(sidecar, {
    method: 'POST',
    headers: { 'content-type': 'application/json', 'a2a-version': '1.0', ...headers },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params: { message } }),
  });
  const { result, error } = await response.json();
  if (error) throw new Error(error.data?.[0]?.reason ?? error.message);
  return result.message.parts[0].text;
}
