/** The benchmark's agent as a process of its own. It prints its URL. */
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { AgentCard } from '@a2a-js/sdk';
import { listen } from '@tacet/runtime/net';
import { demoCard } from '../agent/card.ts';
import { startDemoAgent } from '../agent/index.ts';

/** Completes every send at once. The SDK's server costs several times what the gateway does, and would starve it of CPU. */
async function startQuickAgent(): Promise<{ url: string }> {
  const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
    response.setHeader('content-type', 'application/json');
    if (request.method === 'GET') return response.end(JSON.stringify(AgentCard.toJSON(demoCard(url, ['jsonrpc-1.0']))));
    const { id, params } = (await json(request)) as { id: string; params: { message: { parts: object[] } } };
    const artifacts = [{ artifactId: randomUUID(), parts: params.message.parts }];
    const task = { id: randomUUID(), contextId: randomUUID(), status: { state: 'TASK_STATE_COMPLETED' }, artifacts };
    return response.end(JSON.stringify({ jsonrpc: '2.0', id, result: { task } }));
  });
  const { url } = await listen(server, { host: '127.0.0.1', port: 0 });
  return { url };
}

const { url } = await (process.argv[2] === 'quick-agent' ? startQuickAgent() : startDemoAgent({ record: false }));
console.log(url);
