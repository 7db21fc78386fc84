// The drill's agent, run as a process: `agent.worker PORT JOURNAL`. It speaks A2A by hand, since it must know which of
// its push notifications were acknowledged, and it notes each call before acting on it, so that a kill hides none.
import { randomBytes, randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { decodeHandle, HANDLE_HEADER } from '@tacet/ca2a/extension';
import { type Instruction, type JournalEntry, STREAM_CHUNKS } from './tally.ts';

const CHUNK_GAP_MS = 40;
const PUSH_TRIES = 100;
const FILL = '<fill>';
/** Random, or a large answer would be compressed to a small one. */
const FILLER = Buffer.from(randomBytes(192 * 1024).toString('base64url'));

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

/** Drops bulk numbers as they come. Parsing them would stall this agent, and the drill would blame the gateway for it. */
async function withoutNumbers(request: IncomingMessage): Promise<string> {
  let body = '';
  let start = -1;
  for await (const chunk of request as AsyncIterable<Buffer>) {
    if (start < 0 || body.includes(']', start) || chunk.includes(']')) body += chunk.toString('latin1');
    start = body.indexOf('"data":[');
  }
  return start < 0 ? body : `${body.slice(0, start)}"data":[${body.slice(body.indexOf(']', start))}`;
}

/** Puts `bytes` of text in place of `FILL`, without building it, for the same reason. */
function filled(text: string, bytes = 1): (string | Buffer)[] {
  const [before = '', after = ''] = text.split(FILL);
  const length = Math.ceil(bytes / FILLER.length);
  return [before, ...Array.from({ length }, (_, at) => FILLER.subarray(0, bytes - at * FILLER.length)), after];
}

const released = (): Promise<void> => new Promise((release) => held.push(release));

async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
  response.setHeader('content-type', 'application/json');
  if (request.method === 'GET') return void response.end(JSON.stringify(card));
  if (request.method === 'DELETE') {
    for (const release of held.splice(0)) release();
    return void response.writeHead(204, { connection: 'close' }).end();
  }
  const { id, method, params } = JSON.parse(await withoutNumbers(request));
  const answer = (result: object): string => JSON.stringify({ jsonrpc: '2.0', id, result });
  // After an outage a client asks for its task, and its later events wait for the answer. This agent's tasks end at once.
  if (method === 'GetTask')
    return void response.end(answer({ id: params.id, status: { state: 'TASK_STATE_COMPLETED' } }));
  const order: Instruction = JSON.parse(params.message.parts[0].text);
  const handle = request.headers[HANDLE_HEADER];
  note({ ...order, record: handle && decodeHandle(String(handle)).records.at(-1)?.record_id });
  if (order.brief) {
    const message = { messageId: randomUUID(), role: 'ROLE_AGENT', parts: [{ text: 'noted' }] };
    return void response.end(answer({ message }));
  }

  const ids = { taskId: randomUUID(), contextId: params.message.contextId ?? randomUUID() };
  const working = { ...ids, status: { state: 'TASK_STATE_WORKING' } };
  const completed = { ...ids, status: { state: 'TASK_STATE_COMPLETED' } };
  const task = ({ status }: typeof working, artifacts: object[] = []): object => ({
    task: { id: ids.taskId, contextId: ids.contextId, status, artifacts },
  });
  const artifactOf = (artifactId: string): object => ({ artifactId, parts: [{ text: FILL }] });

  if (method === 'SendMessage') {
    const webhook = params.configuration?.taskPushNotificationConfig?.url;
    if (order.held) await released();
    const pieces = filled(answer(task(webhook ? working : completed, [artifactOf('answer')])), order.bytes);
    response.setHeader(
      'content-length',
      pieces.reduce((sum, piece) => sum + Buffer.byteLength(piece), 0),
    );
    for (const piece of pieces) response.write(piece);
    response.end();
    if (webhook) await push(webhook, [working, working, completed], order.ran);
    return;
  }
  response.setHeader('content-type', 'text/event-stream');
  response.write(`data: ${answer(task(working))}\n\n`);
  for (const artifactId of STREAM_CHUNKS) {
    await sleep(CHUNK_GAP_MS);
    const artifactUpdate = { ...ids, artifact: artifactOf(artifactId) };
    for (const piece of filled(`data: ${answer({ artifactUpdate })}\n\n`, order.bytes)) response.write(piece);
    if (order.held && artifactId === STREAM_CHUNKS[0]) await released();
  }
  response.end(`data: ${answer({ statusUpdate: completed })}\n\n`);
}

createServer((request, response) => serve(request, response).catch(() => response.destroy())).listen(
  Number(port),
  '127.0.0.1',
);
