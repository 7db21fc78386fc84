import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { CELLS_FIELD, CELLS_PROTOCOL, MediaType } from '@tacet/shared/http';
import { decodeTrunkCell, encodeTrunkReply, TRUNK_DRAIN } from '@tacet/shared/trunk';
import { expect, it, onTestFinished, vi } from 'vitest';
import { WebSocketServer } from 'ws';
import { echo, echoCell, makeCertificate, mockGateway, relayFor, until } from '../../relay/test/support.ts';
import { RelayClient } from '../src/lane/relay.ts';

function clientOf(url: string, options = {}) {
  const relay = new RelayClient(url, options);
  onTestFinished(() => relay.destroy());
  const send = (text = 'cell') =>
    new Promise<string>((resolve) =>
      relay.cell(Buffer.from(text), (reply) => resolve(reply instanceof Error ? reply.code : String(reply))),
    );
  return { relay, send };
}

/** A relay that answers a posted cell with "posted", and a client of it that has read its directory. */
async function mocked({ offers = true, accepts = true, onCell = echoCell } = {}) {
  const seen = { upgrades: 0, pings: 0, connections: new Set<Socket>() };
  const server = createServer((request, response) => {
    request.resume();
    if (request.method === 'POST') response.setHeader('content-type', MediaType.response).end('posted');
    else response.writeHead(200, offers ? { [CELLS_FIELD]: CELLS_PROTOCOL } : {}).end('directory');
  });
  server.on('connection', (socket) => seen.connections.add(socket.on('close', () => seen.connections.delete(socket))));
  const verifyClient = () => ++seen.upgrades > 0 && accepts;
  const sockets = new WebSocketServer({ server, verifyClient }).on('connection', (ws) => {
    ws.on('ping', () => seen.pings++).on('message', (message: Buffer) => onCell(decodeTrunkCell(message), ws));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const client = clientOf(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  await client.relay.directory();
  const onSocket = () => until(async () => expect(await client.send()).toBe('cell'));
  return { ...client, seen, sockets, onSocket };
}

function advance(ms: number) {
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + ms);
  onTestFinished(() => clock.mockRestore());
}

it('cells are posted until the socket is open, and disconnecting leaves no connection until the next cell', async () => {
  const { relay, send, seen, onSocket } = await mocked();
  expect([seen.upgrades, await send()]).toEqual([0, 'posted']);
  await onSocket();
  relay.disconnect();
  await until(() => expect(seen.connections.size).toBe(0));
  expect(seen.upgrades).toBe(1);
  await onSocket();
  expect(seen).toMatchObject({ upgrades: 2, pings: 0 });
});

it('a relay that offers no socket is not asked, and one that refuses is not asked for every cell', async () => {
  const [silent, refusing] = await Promise.all([mocked({ offers: false }), mocked({ accepts: false })]);
  await until(async () => expect([await refusing.send(), refusing.seen.upgrades > 0]).toEqual(['posted', true]));
  for (let n = 0; n < 20; n++) expect([await silent.send(), await refusing.send()]).toEqual(['posted', 'posted']);
  expect([silent.seen.upgrades, refusing.seen.upgrades < 5]).toEqual([0, true]);
});

it('a cut fails the waiting cells, resends none, and is followed by posts and a new socket', async () => {
  const { send, onSocket } = await mocked({
    onCell: (cell, ws) => (String(cell.bytes) === 'doomed' ? ws.terminate() : echoCell(cell, ws)),
  });
  await onSocket();
  expect([await send('doomed'), await send()]).toEqual(['RELAY_UNREACHABLE', 'posted']);
  advance(1000);
  await onSocket();
});

it('a socket that falls silent is gone around, and then closed', async () => {
  const { send, sockets, onSocket } = await mocked({
    onCell: (cell, ws) => String(cell.bytes) === 'lost' || echoCell(cell, ws),
  });
  await onSocket();
  const lost = send('lost');
  advance(11_000);
  expect([await send(), await lost]).toEqual(['posted', 'RELAY_UNREACHABLE']);
  await until(() => expect(sockets.clients.size).toBe(0));
});

it('a draining socket is closed once it has answered, and statuses mean what they do by POST', async () => {
  const { send, sockets, onSocket } = await mocked({
    onCell({ id, bytes }, ws) {
      if (String(bytes) === 'last') ws.send(TRUNK_DRAIN);
      ws.send(encodeTrunkReply(id, Number(String(bytes)) || 200, bytes));
    },
  });
  await onSocket();
  expect(await Promise.all(['1429', '1502', '403', 'last'].map(send))).toEqual([
    'OVERLOADED',
    'GATEWAY_UNREACHABLE',
    'RELAY_REFUSED',
    'last',
  ]);
  expect(await send()).toBe('posted');
  await until(() => expect(sockets.clients.size).toBe(0));
});

it("our relay's socket opens under a private authority", async () => {
  const { cert, key } = makeCertificate();
  const gateway = await mockGateway((request, response) =>
    request.method === 'GET'
      ? response.setHeader('content-type', MediaType.directory).end('{}')
      : echo(request, response),
  );
  const { ohttp } = await relayFor({ gateway: gateway.url, tlsCert: cert, tlsKey: key });
  const { relay, send } = clientOf(ohttp, { ca: readFileSync(cert, 'utf8') });
  const { WebSocket } = await import('ws');
  const messages = vi.spyOn(WebSocket.prototype, 'send');
  onTestFinished(() => messages.mockRestore());
  await relay.directory();
  await until(async () => expect([await send(), messages.mock.calls.length > 0]).toEqual(['cell', true]));
});
