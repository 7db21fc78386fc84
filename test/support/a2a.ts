import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { SendMessageRequest } from '@a2a-js/sdk';
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from '@a2a-js/sdk/client';
import type { Dialect } from '@tacet/shared/a2a';
import { vi } from 'vitest';

// The agent's SDK prints each push that it sends, and each stream that it refuses.
vi.spyOn(console, 'info').mockImplementation(() => {});
vi.spyOn(console, 'error').mockImplementation(() => {});

/** The params of a send in ProtoJSON. */
export const saying = (text: string, message: object = {}, configuration?: object) => ({
  message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }], ...message },
  configuration,
});

/** The same, as the SDK's client takes them. */
export const say = (...args: Parameters<typeof saying>) => SendMessageRequest.fromJSON(saying(...args));

/** The official client, held to one binding and version of the card at `base`. */
export async function stockClient(base: string, dialect: Dialect = 'jsonrpc-1.0') {
  const [binding, version] = dialect.split('-');
  const card = await new DefaultAgentCardResolver().resolve(`${base}/`, '.well-known/agent-card.json');
  const options = { legacyCompat: { enabled: true } };
  const transport = binding === 'rest' ? new RestTransportFactory(options) : new JsonRpcTransportFactory(options);
  const supportedInterfaces = card.supportedInterfaces.filter((entry) => entry.protocolVersion === version);
  return new ClientFactory({ transports: [transport] }).createFromAgentCard({ ...card, supportedInterfaces });
}

export function post(url: string, body: unknown, headers: Record<string, string> = {}, signal?: AbortSignal) {
  return fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json', 'a2a-version': '1.0', ...headers },
    body: typeof body === 'string' ? body : JSON.stringify(body),
    signal,
  });
}

/** One JSON-RPC call, by hand. */
export async function rpc(url: string, method: string, params: object, headers?: Record<string, string>): Promise<any> {
  return (await post(url, { jsonrpc: '2.0', id: 1, method, params }, headers)).json();
}

export async function collect<T>(source: AsyncIterable<T>) {
  const all: T[] = [];
  for await (const each of source) all.push(each);
  return all;
}

export const eventually = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 40_000, interval: 20 });

export async function serve(listener: RequestListener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () => server.close().closeAllConnections(),
  };
}

/** A caller's webhook. It answers with each of `statuses` in turn, and then with 200. */
export async function startWebhook(statuses: number[] = []) {
  const taken: { headers: IncomingHttpHeaders; body: any }[] = [];
  const server = await serve(async (request, response) => {
    const body = await json(request);
    const status = statuses.shift() ?? 200;
    if (status === 200) taken.push({ headers: request.headers, body });
    response.writeHead(status).end();
  });
  const states = () => taken.map(({ body }) => (body.task ?? body.statusUpdate ?? body).status?.state).filter(Boolean);
  return { ...server, taken, states };
}
