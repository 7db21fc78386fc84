import { once } from 'node:events';
import { FrameReader, FrameType } from '@tacet/runtime/forwarding/frames';
import { CELLS_PROTOCOL, Limits, MediaType } from '@tacet/shared/http';
import { decodeTrunkReply, encodeTrunkCell, encodeTrunkReply, TRUNK_DRAIN } from '@tacet/shared/trunk';
import fc from 'fast-check';
import { expect, it, onTestFinished } from 'vitest';
import { Sender, WebSocket } from 'ws';
import { echoCell, mockGateway, mockTrunkGateway, outcome, post, relayFor, until } from './support.ts';

async function openSocket(url: string, headers = {}) {
  const ws = new WebSocket(url, CELLS_PROTOCOL, { headers }).on('error', () => {});
  onTestFinished(() => ws.terminate());
  const [[{ socket }]] = await Promise.all([once(ws, 'upgrade'), once(ws, 'open')]);
  const waiting = new Map<number, (outcome: string) => void>();
  const texts: string[] = [];
  ws.on('message', (message: Buffer, isBinary) => {
    if (!isBinary) return void texts.push(String(message));
    const { id, status, bytes } = decodeTrunkReply(message);
    waiting.get(id)!(`${status} ${status > 1000 ? JSON.parse(String(bytes)).title : bytes}`);
  });
  let nextId = 7000;
  const send = (cell: string | Buffer = 'cell') =>
    new Promise<string>((resolve) => {
      waiting.set(nextId, resolve);
      ws.send(encodeTrunkCell(nextId++, Buffer.from(cell)));
    });
  return { ws, socket, send, texts, closed: new Promise((resolve) => ws.on('close', resolve)) };
}

async function trunked(onCell = echoCell, options = {}, extras?: Parameters<typeof relayFor>[1]) {
  const gateway = await mockTrunkGateway(onCell);
  const relay = await relayFor({ gateway: gateway.url, trunkSockets: 1, ...options }, extras);
  await until(() => expect(gateway.sockets.size).toBe(1));
  await Promise.all([...gateway.sockets].map((ws) => new Promise((resolve) => ws.once('pong', resolve).ping())));
  return { gateway, relay };
}

it("neither a client's ids nor the order of its cells reach the gateway, and each reply finds its cell", async () => {
  const ids: number[] = [];
  const { gateway, relay } = await trunked((cell, ws) => {
    ids.push(cell.id);
    echoCell(cell, ws);
  });
  const clients = await Promise.all([openSocket(relay.ohttp), openSocket(relay.ohttp)]);
  const texts = Array.from({ length: 40 }, (_, n) => `${n < 20 ? 'a' : 'b'}${n}`);
  for (const { socket } of clients) socket.cork();
  const replies = Promise.all(texts.map((text, n) => clients[n < 20 ? 0 : 1]!.send(text)));
  for (const { socket } of clients) socket.uncork();
  expect(await replies).toEqual(texts.map((text) => `200 ${text}`));
  expect(ids).toEqual(texts.map((_, n) => n));
  const order = gateway.cells.map(({ text }) => Number(text.slice(1)));
  // Unshuffled, 38 cells would follow the one sent before them. By chance about one does.
  expect(order.filter((n, at) => n === order[at - 1]! + 1).length).toBeLessThan(15);
});

it('a gateway with no trunk is posted each cell, with nothing of the handshake, and its answers are bounded', async () => {
  const gateway = await mockGateway((request, response) => {
    const long = request.resume().headers['content-length'] === '4';
    response.writeHead(200, { 'content-type': MediaType.response }).write('re');
    response.end(long ? Buffer.alloc(Limits.cellBytes) : 'ply');
  });
  const client = await openSocket((await relayFor({ gateway: gateway.url })).ohttp, { cookie: 'mark' });
  expect([await client.send('short'), await client.send('long')]).toEqual([
    '200 reply',
    '1502 http_response_body_size',
  ]);
  expect(Object.keys(gateway.seen[0]!.headers).sort()).toEqual([
    'connection',
    'content-length',
    'content-type',
    'host',
  ]);
});

it('cells on a socket and posted ones share the limits, and are billed alike', async () => {
  const lines: { usage?: object }[] = [];
  const logger = { info: (fields: object) => lines.push(fields), warn() {} } as never;
  const { gateway, relay } = await trunked(
    (cell, ws) => String(cell.bytes) === 'held' || echoCell(cell, ws),
    { maxInFlight: 1 },
    { logger },
  );
  const client = await openSocket(relay.ohttp);
  expect([await client.send(''), await client.send('abc')]).toEqual(['1400 http_request_error', '200 abc']);
  void client.send('held');
  await until(() => expect(gateway.cells).toHaveLength(2));
  expect(await client.send()).toBe('1503 connection_limit_reached');
  expect(await outcome(post(relay.ohttp))).toBe('503 connection_limit_reached');
  await relay.close();
  expect(Object.values(lines.at(-1)!.usage!)).toEqual([{ requests: 2, bytes: 10 }]);
});

it('an address behind a trusted proxy has its own rate and its own count of sockets', async () => {
  const { relay } = await trunked(echoCell, { trustedProxies: ['127.0.0.1'], clientRate: 5, clientConnections: 1 });
  const from = (address: string) => openSocket(relay.ohttp, { 'x-forwarded-for': address });
  const [first, second] = await Promise.all([from('192.0.2.1'), from('192.0.2.2')]);
  await expect(from('192.0.2.1')).rejects.toThrow('429');
  expect(await Promise.all(Array.from({ length: 20 }, () => first.send()))).toContain('1429 http_request_denied');
  expect(await second.send()).toBe('200 cell');
});

it('a reload applies to open sockets', async () => {
  const [{ relay }, other] = await Promise.all([trunked(), mockGateway()]);
  const client = await openSocket(relay.ohttp);
  relay.reload({ gateway: other.url });
  expect([await client.send(), other.seen.length]).toEqual(['200 cell', 1]);
  relay.reload({ gateways: { renamed: other.url } });
  expect(await client.send()).toBe('1404 destination_not_found');
});

it('a draining relay says so, and answers the cells that it has', async () => {
  const held: (() => void)[] = [];
  const { relay } = await trunked((cell, ws) => held.push(() => echoCell(cell, ws)));
  const client = await openSocket(relay.ohttp);
  const reply = client.send();
  await until(() => expect(held).toHaveLength(1));
  const drained = relay.drain();
  await until(() => expect(client.texts).toEqual([TRUNK_DRAIN]));
  held[0]!();
  expect(await reply).toBe('200 cell');
  client.ws.close();
  await drained;
});

it('a socket is closed for text, for a message of the wrong size, for a fragment, and for silence', async () => {
  const { gateway, relay } = await trunked(echoCell, { readTimeout: '10m' });
  const slips: Parameters<WebSocket['send']>[] = [
    ['some text', {}],
    [Buffer.alloc(3), {}],
    [Buffer.alloc(Limits.cellBytes + 5), {}],
    [Buffer.alloc(70_000), {}],
    [Buffer.alloc(9), { fin: false }],
  ];
  await Promise.all(
    slips.map(async (slip) => {
      const { ws, closed } = await openSocket(relay.ohttp);
      ws.send(...slip);
      await closed;
    }),
  );
  const stalled = await openSocket((await trunked(echoCell, { readTimeout: '100ms' })).relay.ohttp);
  stalled.socket.write(Uint8Array.of(0x82, 0x89));
  await stalled.closed;
  expect(gateway.cells).toEqual([]);
});

it('a ping is answered, and so is a close', async () => {
  const { ws, closed } = await openSocket((await trunked()).relay.ohttp);
  ws.ping('there?');
  expect(String((await once(ws, 'pong'))[0])).toBe('there?');
  ws.close(1000);
  expect(await closed).toBe(1000);
});

it("another library's frames are read whole however they are split, and unmasked ones are refused", () => {
  const framed = (message: Uint8Array, mask = true) =>
    Buffer.concat(Sender.frame(Buffer.from(message), { fin: true, opcode: 2, mask }));
  const messages = fc.array(fc.uint8Array({ maxLength: 300, size: 'max' }));
  fc.assert(
    fc.property(messages, fc.array(fc.nat(200), { size: 'medium' }), (sent, cuts) => {
      const read: unknown[] = [];
      const reader = new FrameReader((type, payload) => read.push([type, new Uint8Array(payload)]));
      let rest = Buffer.concat(sent.map((message) => framed(message)));
      for (const cut of [...cuts, Infinity]) {
        expect(reader.push(rest.subarray(0, cut))).toBe(true);
        rest = rest.subarray(cut);
      }
      expect(read).toEqual(sent.map((message) => [FrameType.binary, message]));
    }),
  );
  expect(new FrameReader(() => {}).push(framed(new Uint8Array(9), false))).toBe(false);
});

it('a client that does not read loses its socket', async () => {
  const large = Buffer.alloc(Limits.cellBytes);
  const { gateway, relay } = await trunked(({ id }, ws) => ws.send(encodeTrunkReply(id, 200, large)), {
    clientRate: 0,
  });
  const client = await openSocket(relay.ohttp);
  client.ws.pause();
  let answered = 0;
  for (let n = 0; n < 1500; n++) void client.send().then(() => answered++);
  await until(() => expect(gateway.cells).toHaveLength(1500));
  // Its reply is behind all the others on the trunk.
  await outcome(post(relay.ohttp));
  client.ws.resume();
  await client.closed;
  expect(answered).toBeLessThan(1500);
});
