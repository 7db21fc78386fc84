import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { silentLogger } from '@tacet/runtime/log';
import { readBody } from '@tacet/runtime/net';
import { readSse, SSE_TYPE } from '@tacet/shared/a2a';
import { onTestFinished, vi } from 'vitest';
import { startExpressAgent } from '../../../test/support/express-agent.ts';
import { scratchDir } from '../../../test/support/scratch.ts';
import { createAgentService } from '../../src/back/a2a/service.ts';
import { agentSchema } from '../../src/back/agents/config.ts';
import { openEmbeddedStore } from '../../src/store/index.ts';

// The agent's SDK prints each push that it sends or fails to send, each stream that it refuses, and each unknown reference.
vi.spyOn(console, 'info').mockImplementation(() => {});
vi.spyOn(console, 'warn').mockImplementation(() => {});
vi.spyOn(console, 'error').mockImplementation(() => {});

export const BINDING = 'https://binding.example/v1';
export const addressOf = (name: string) => `https://relay.example/ohttp#gateway=KEY&agent=${name}`;

export const message = (text: string, more = {}) => ({
  message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }], ...more },
});

export async function demoAgent(options = {}) {
  const agent = await startExpressAgent(options);
  onTestFinished(() => agent.close());
  return { ...agent, calls: () => agent.received.filter(({ path }) => !path.includes('.well-known')) };
}

/** A hand-written agent, for what no SDK would send. It serves `card(url)` and leaves all else to `handle`. */
export async function mockAgent(handle: (request: any, response: any, body: string) => unknown, card?: any) {
  const seen: any[] = [];
  const server = createServer(async (request, response) => {
    seen.push(request);
    const body = (await readBody(request, 2 ** 26)).toString();
    if (!request.url!.endsWith('agent-card.json') || card === null) return handle(request, response, body);
    response.end(JSON.stringify(card?.(url) ?? plainCard(url)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as any).port}`;
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return { url, seen };
}

export const plainCard = (url: string, more = {}) => ({
  name: 'Mock',
  description: 'A mock.',
  version: '1',
  supportedInterfaces: [{ url, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }],
  capabilities: { streaming: true, pushNotifications: true },
  defaultInputModes: ['text/plain'],
  defaultOutputModes: ['text/plain'],
  skills: [{ id: 'echo', name: 'Echo', description: 'Echoes.', tags: ['demo'] }],
  ...more,
});

/** The agent service on a real store, called as a hand-made client could call it. The first agent is the default. */
export async function startService(agents: Record<string, any>, { data = scratchDir(), wrap, ...options }: any = {}) {
  const store = await openEmbeddedStore(data);
  const service = await createAgentService({
    agents: Object.fromEntries(Object.entries(agents).map(([name, config]) => [name, agentSchema.parse(config)])),
    store: wrap?.(store) ?? store,
    logger: silentLogger,
    address: addressOf,
    binding: BINDING,
    gatewayKey: 'key',
    ...options,
  }).catch(async (error) => {
    await store.close();
    throw error;
  });
  let closing: Promise<void> | undefined;
  const close = () => {
    closing ??= service.close().then(() => store.close());
    return closing;
  };
  onTestFinished(close);

  const open = (operation: string, call: any = {}): Promise<any> => {
    const { agent = Object.keys(agents)[0], credential = new Uint8Array(), claim, headers = {}, body = '' } = call;
    return (service.handlers as any)[operation]({
      opening: { minute: 0, agent, operation, credential, length: body.length },
      openedAt: Date.now(),
      method: call.method ?? 'POST',
      path: call.path ?? '/',
      headers: Object.entries({ ...headers, ...(claim && { 'tacet-claim': claim }) }),
      body: typeof body === 'string' ? Buffer.from(body) : body,
      signal: call.signal ?? new AbortController().signal,
      reserve: async () => {},
    });
  };
  const request = (method: string, params: any, call: any = {}) =>
    open(method, { body: JSON.stringify({ jsonrpc: '2.0', id: 'mine', method, params }), ...call });

  return {
    service,
    store,
    data,
    close,
    open,
    request,
    rpc: async (method: string, params: any, call?: any) => read(await request(method, params, call)),
    card: async (call = {}) =>
      read(await open('GetAgentCard', { method: 'GET', path: '/.well-known/agent-card.json', ...call })),
  };
}

export async function* eventsOf(reply: any) {
  for await (const { data } of readSse(reply.body)) yield JSON.parse(data);
}

/** A reply as one value: its JSON, or its last event with all of them under `events`. */
export async function read(reply: any) {
  const head = { status: reply.status, headers: Object.fromEntries(reply.headers) };
  if (head.headers['content-type'] !== SSE_TYPE) {
    const text = Buffer.from(
      reply.body instanceof Uint8Array ? reply.body : await readBody(reply.body, 2 ** 27),
    ).toString();
    const json = JSON.parse(text);
    return { ...json, ...head, json, text };
  }
  const events: any[] = [];
  for await (const event of eventsOf(reply)) events.push(event);
  return { ...events.at(-1), ...head, events, text: JSON.stringify(events) };
}

/** A logger that keeps the text of each warning. */
export function recordingLogger() {
  const lines: string[] = [];
  const logger = Object.assign(Object.create(silentLogger), { warn: (_: unknown, text: string) => lines.push(text) });
  return { logger, lines };
}

export const reason = (reply: any) => reply.error?.data?.[0]?.reason;
