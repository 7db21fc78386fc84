import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { MediaType, TUNNEL_PROTOCOL } from '@tacet/shared/http';
import { expect, it, onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { flood, mockGateway, openStream, plateau, relayFor, until } from './support.ts';

async function tunnel(url: string, ...messages: (string | Uint8Array)[]) {
  const ws = new WebSocket(url, TUNNEL_PROTOCOL, { headers: { cookie: 'me' } });
  onTestFinished(() => ws.terminate());
  const received: Buffer[] = [];
  ws.on('message', (message: Buffer) => received.push(message));
  const closed = new Promise<number>((resolve) => ws.on('close', resolve));
  await once(ws, 'open');
  for (const message of messages) ws.send(message);
  return { ws, received, closed };
}

const END = new Uint8Array();
const REQUEST = [Buffer.from('re'), Buffer.from('quest'), END];

it('a tunnel is an ordinary chunked POST to the gateway, and closes with 1000 when whole', async () => {
  const gateway = await mockGateway(async (request, response) =>
    response.setHeader('content-type', MediaType.chunkedResponse).end(`got ${await text(request)}`),
  );
  const { received, closed } = await tunnel((await relayFor({ gateway: gateway.url })).ohttp, ...REQUEST);
  expect([await closed, received.join('')]).toEqual([1000, 'got request']);
  expect(gateway.seen[0]!.headers).toEqual({
    host: `127.0.0.1:${gateway.port}`,
    connection: 'keep-alive',
    'content-type': MediaType.chunkedRequest,
    incremental: '?1',
    'transfer-encoding': 'chunked',
  });
});

it('a cut response closes the tunnel with 4502', async () => {
  const gateway = await mockGateway(openStream);
  const { received, closed } = await tunnel((await relayFor({ gateway: gateway.url })).ohttp, ...REQUEST);
  await until(() => expect(received.join('')).toBe('first'));
  gateway.stop();
  expect(await closed).toBe(4502);
});

it("a gateway's refusal closes the tunnel with its status and no bytes", async () => {
  const gateway = await mockGateway((_, response) =>
    response.writeHead(422, { 'content-type': MediaType.problem }).end('{}'),
  );
  const { received, closed } = await tunnel((await relayFor({ gateway: gateway.url })).ohttp, ...REQUEST);
  expect([await closed, received]).toEqual([4422, []]);
});

it.each([
  ['text', ['hello'], 4400],
  ['an empty request', [END], 4400],
  ['bytes after the end', [...REQUEST, Buffer.from('more')], 4400],
  ['too long a request', [Buffer.alloc(101)], 4413],
  ['too long a message', [Buffer.alloc(2 ** 16 + 1)], 1009],
  ['silence', [], 4408],
])('%s closes the tunnel, and frees its place', async (_, messages, code) => {
  const gateway = await mockGateway(() => {});
  const readTimeout = code === 4408 ? '500ms' : '1m';
  const relay = await relayFor({ gateway: gateway.url, maxBodyBytes: 100, maxStreams: 1, readTimeout });
  expect(await (await tunnel(relay.ohttp, ...messages)).closed).toBe(code);
  await until(() => tunnel(relay.ohttp));
});

it('the upgrade is refused for an unknown path, a wrong subprotocol or a limit', async () => {
  const { url } = await mockGateway(openStream);
  const { ohttp } = await relayFor({ gateway: { url, maxStreams: 1 }, gateways: { whole: { url, chunked: false } } });
  await expect(tunnel(`${ohttp}/none`)).rejects.toThrow('404');
  await expect(tunnel(`${ohttp}/whole`)).rejects.toThrow('501');
  await expect(once(new WebSocket(ohttp, 'chat'), 'open')).rejects.toThrow('400');
  await tunnel(ohttp, ...REQUEST);
  await expect(tunnel(ohttp)).rejects.toThrow('429');
});

it('a slow reader slows the gateway, and one who leaves ends the request', async () => {
  let progress = { sent: 0 };
  const gateway = await mockGateway((_, response) => {
    progress = flood(response, 2 ** 30);
  });
  const { ws } = await tunnel((await relayFor({ gateway: gateway.url })).ohttp, ...REQUEST);
  ws.pause();
  const stalledAt = await plateau(() => progress.sent);
  expect(stalledAt).toBeLessThan(48 * 2 ** 20);
  ws.resume();
  await until(() => expect(progress.sent).toBeGreaterThan(stalledAt + 2 ** 20));
  ws.terminate();
  await until(() => expect(gateway.seen[0]!.socket.destroyed).toBe(true));
});
