import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import { createServer as createTlsServer, type ServerOptions } from 'node:https';
import { type AddressInfo, connect, type Socket } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { MediaType, TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkCell, encodeTrunkReply } from '@tacet/shared/trunk';
import { onTestFinished, vi } from 'vitest';
import { type WebSocket, WebSocketServer } from 'ws';
import { scratchDir } from '../../test/support/scratch.ts';
import { type RelayOptions, startRelay } from '../src/index.ts';

type Handler = (request: IncomingMessage, response: ServerResponse) => unknown;

export const until = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 30_000, interval: 10 });

/** Answers a cell with its own bytes. */
export const echo: Handler = async (incoming, response) => {
  const body = await buffer(incoming).catch(() => undefined);
  if (body) response.setHeader('content-type', MediaType.response).end(body);
};

/** Answers a chunked request with one piece and stays open. */
export const openStream: Handler = (incoming, response) => {
  incoming.resume();
  response.writeHead(200, { 'content-type': MediaType.chunkedResponse }).write('first');
};

/** Writes until the reader pushes back, and goes on whenever it drains. */
export function flood(response: ServerResponse, total: number) {
  const state = { sent: 0 };
  const piece = Buffer.alloc(64 * 1024);
  response.writeHead(200, { 'content-type': MediaType.chunkedResponse });
  const pump = () => {
    while (state.sent < total) {
      state.sent += piece.length;
      if (!response.write(piece)) return;
    }
    response.end();
  };
  response.on('drain', pump);
  pump();
  return state;
}

/** Waits until a growing number has stood still for a while. */
export async function plateau(read: () => number) {
  for (let last = -1; ; ) {
    await new Promise((resolve) => setTimeout(resolve, 150));
    if (read() === last && last > 0) return last;
    last = read();
  }
}

export async function mockGateway(handler: Handler = echo, tls?: ServerOptions) {
  const seen: IncomingMessage[] = [];
  const server = tls ? createTlsServer(tls) : createServer();
  server.on('request', (incoming, response) => {
    if (incoming.headers.upgrade) return response.writeHead(404).end();
    seen.push(incoming);
    return handler(incoming, response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const stop = () => void server.close().closeAllConnections();
  onTestFinished(stop);
  const { port } = server.address() as AddressInfo;
  return { url: `${tls ? 'https' : 'http'}://127.0.0.1:${port}/any/path?x=1`, port, seen, server, stop };
}

type OnCell = (cell: { id: number; bytes: Uint8Array }, ws: WebSocket) => void;
export const echoCell: OnCell = ({ id, bytes }, ws) => ws.send(encodeTrunkReply(id, 200, bytes));

export async function mockTrunkGateway(onCell = echoCell, tls?: ServerOptions) {
  const gateway = await mockGateway(echo, tls);
  const trunks = new WebSocketServer({ server: gateway.server, handleProtocols: () => TRUNK_PROTOCOL });
  const upgrades: IncomingMessage[] = [];
  const cells: { ws: WebSocket; text: string }[] = [];
  trunks.on('connection', (ws, upgrade) => {
    upgrades.push(upgrade);
    ws.on('error', () => {}).on('message', (message: Buffer) => {
      const cell = decodeTrunkCell(message);
      cells.push({ ws, text: Buffer.from(cell.bytes).toString() });
      onCell(cell, ws);
    });
  });
  onTestFinished(() => {
    for (const ws of trunks.clients) ws.terminate();
  });
  return { ...gateway, sockets: trunks.clients, upgrades, cells };
}

export async function relayFor(options: RelayOptions, extras?: Parameters<typeof startRelay>[1]) {
  const relay = await startRelay(options, extras);
  onTestFinished(() => relay.close());
  return { ...relay, ohttp: `${relay.url}/ohttp` };
}

export const post = (url: string, body: string | Uint8Array = 'cell', headers: Record<string, string> = {}) =>
  fetch(url, { method: 'POST', body, headers: { 'content-type': MediaType.request, ...headers } });

/** The status, and the relay's error type if the response is its own. */
export async function outcome(pending: Response | Promise<Response>) {
  const response = await pending;
  await response.arrayBuffer();
  return `${response.status} ${response.headers.get('proxy-status')?.replace('tacet; error=', '') ?? ''}`.trim();
}

/** Starts a chunked request whose body the test writes. */
export function startChunked(url: string) {
  const upload = request(url, { method: 'POST', agent: false, headers: { 'content-type': MediaType.chunkedRequest } });
  onTestFinished(() => void upload.destroy());
  const response = new Promise<IncomingMessage>((resolve) => upload.on('response', resolve));
  return { upload: upload.on('error', () => {}), response };
}

export function openRun(url: string) {
  const { upload, response } = startChunked(url);
  upload.end('request');
  return response;
}

/** A bare connection, and all that has come back on it. */
export async function rawClient(origin: string) {
  const socket: Socket = connect(Number(new URL(origin).port), '127.0.0.1').on('error', () => {});
  onTestFinished(() => void socket.destroy());
  const client = { socket, text: '', closed: new Promise((resolve) => socket.on('close', resolve)) };
  socket.on('data', (bytes) => {
    client.text += bytes;
  });
  await once(socket, 'connect');
  return client;
}

export const cellHead = (length: number) =>
  `POST /ohttp HTTP/1.1\r\nhost: relay\r\ncontent-type: ${MediaType.request}\r\ncontent-length: ${length}\r\n\r\n`;

/** A new self-signed certificate for 127.0.0.1, which is its own authority. */
export function makeCertificate() {
  const dir = scratchDir();
  const [cert, key] = [join(dir, 'cert.pem'), join(dir, 'key.pem')];
  const args = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test'.split(' ');
  execFileSync('openssl', [...args, '-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', key, '-out', cert], {
    stdio: 'ignore',
  });
  return { cert, key };
}
