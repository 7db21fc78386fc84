// The drill's agent, run as a process: `agent.worker PORT JOURNAL`. It speaks A2A by hand, since it must know which of
// its push notifications were acknowledged, and it notes each call before acting on it, so that a kill hides none.
import { randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { decodeHandle, HANDLE_HEADER } from '@tacet/ca2a/extension';
import { type JournalEntry, type Order, STREAM_CHUNKS } from './tally.ts';

const CHUNK_GAP_MS = 40;
const PUSH_TRIES = 100;

const [port = '', journal = ''] = process.argv.slice(2);
const note = (entry: JournalEntry): void => appendFileSync(journal, `${JSON.stringify(entry)}\n`);

const held: (() => void)[] = [];

const card = {
  name: 'Drill agent',
  description: 'Notes what it is sent.',
  version: '1.0.0',
  supportedInterfaces: [{ url: `http://127.0.0.1:${port}/`, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
  capabilities: { streaming: true, pushNotifications: true },
  defaultInputModes: ['text/plain'],
  defaultOutputModes: ['text/plain'],
  skills: [],
};

async function push(url: string, events: readonly object[], call: string): Promise<void> {
  for (const [index, update] of events.entries()) {
    const event = `${call}/${index}`;
    const body = JSON.stringify({ statusUpdate: { ...update, metadata: { event } } });
    for (let tries = 0; tries < PUSH_TRIES; tries++) {
      const response = await fetch(url, { method: 'POST', body }).catch(() => undefined);
      await response?.arrayBuffer().catch(() => {});
      if (response?.ok) note({ acknowledged: event });
      if (response && response.status < 500) break;
      await sleep(100);
    }
  }
}

/** Parsing millions of numbers would stall this agent, and the drill would blame the gateway for it. */
function withoutNumbers(body: string): string {
  const start = body.indexOf('"data":[');
  return start < 0 ? body : `${body.slice(0, start)}"data":[${body.slice(body.indexOf(']', start))}`;
}

const released = (): Promise<void> => new Promise((release) => held.push(release));

async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
  response.setHeader('content-type', 'application/json');
  if (request.method === 'GET') return void response.end(JSON.stringify(card));
  if (request.method === 'DELETE') {
    for (const release of held.splice(0)) release();
    return void response.writeHead(204, { connection: 'close' }).end();
  }
  const { id, method, params } = JSON.parse(withoutNumbers(await text(request)));
  const order: Order = JSON.parse(params.message.parts[0].text);
  const handle = request.headers[HANDLE_HEADER];
  note({ ...order, record: handle && decodeHandle(String(handle)).records.at(-1)?.record_id });

  const ids = { taskId: randomUUID(), contextId: params.message.contextId ?? randomUUID() };
  const working = { ...ids, status: { state: 'TASK_STATE_WORKING' } };
  const completed = { ...ids, status: { state: 'TASK_STATE_COMPLETED' } };
  const task = ({ status }: typeof working, artifacts: object[] = []): object => ({
    task: { id: ids.taskId, contextId: ids.contextId, status, artifacts },
  });
  const artifactOf = (artifactId: string): object => ({ artifactId, parts: [{ text: 'x'.repeat(order.bytes ?? 1) }] });
  const answer = (result: object): string => JSON.stringify({ jsonrpc: '2.0', id, result });

  if (method === 'SendMessage') {
    const webhook = params.configuration?.taskPushNotificationConfig?.url;
    if (order.held) await released();
    response.end(answer(task(webhook ? working : completed, [artifactOf('answer')])));
    if (webhook) await push(webhook, [working, working, completed], order.ran);
    return;
  }
  response.setHeader('content-type', 'text/event-stream');
  response.write(`data: ${answer(task(working))}\n\n`);
  for (const artifactId of STREAM_CHUNKS) {
    await sleep(CHUNK_GAP_MS);
    const artifactUpdate = { ...ids, artifact: artifactOf(artifactId) };
    response.write(`data: ${answer({ artifactUpdate })}\n\n`);
    if (order.held && artifactId === STREAM_CHUNKS[0]) await released();
  }
  response.end(`data: ${answer({ statusUpdate: completed })}\n\n`);
}

createServer((request, response) => serve(request, response).catch(() => response.destroy())).listen(
  Number(port),
  '127.0.0.1',
);
