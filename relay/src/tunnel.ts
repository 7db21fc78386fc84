import { type IncomingMessage, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import {
  type ClientAnswer,
  describeFault,
  type Exchange,
  Faults,
  type RelayFault,
} from '@tacet/runtime/forwarding/answer';
import { TUNNEL_PROTOCOL } from '@tacet/shared/http';
import { type WebSocket, WebSocketServer } from 'ws';
import { admitStream, type Intake, UploadBody } from './forward.ts';
import type { HostedGateway } from './hosted.ts';

/** A message is held until it is whole, so this is what each stalled tunnel can cost. */
const MESSAGE_BYTES = 64 * 1024;
const BACKLOG_BYTES = 64 * 1024;

const handshakes = new WebSocketServer({
  noServer: true,
  clientTracking: false,
  maxPayload: MESSAGE_BYTES,
  handleProtocols: () => TUNNEL_PROTOCOL,
}).on('wsClientError', (_, socket) => refuseUpgrade(socket, Faults.badUpgrade));

/** Accepts a WebSocket that carries one chunked exchange. The gateway sees an ordinary chunked POST. */
export function openTunnel(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  hosted: HostedGateway,
  intake: Intake,
): void {
  const release = refusal(request, hosted, intake) ?? admitStream(request, hosted, intake);
  if (typeof release !== 'function') {
    hosted.noteFault(release);
    refuseUpgrade(socket, release);
    return;
  }
  socket.once('close', release);
  handshakes.handleUpgrade(request, socket, head, (ws) => carry(ws, socket, hosted, intake));
}

function refusal(request: IncomingMessage, hosted: HostedGateway, intake: Intake): RelayFault | undefined {
  if (!intake.clients.admitRequest(request)) return Faults.clientRate;
  return offers(request, TUNNEL_PROTOCOL) ? hosted.refusal(true, undefined) : Faults.badUpgrade;
}

export function offers(request: IncomingMessage, protocol: string): boolean {
  return (request.headers['sec-websocket-protocol'] ?? '').split(',').some((name) => name.trim() === protocol);
}

export function refuseUpgrade(socket: Duplex, fault: RelayFault): void {
  const { headers, body } = describeFault(fault);
  const fields = Object.entries({ ...headers, connection: 'close' }).map(([name, value]) => `${name}: ${value}\r\n`);
  const message = `HTTP/1.1 ${fault.status} ${STATUS_CODES[fault.status]}\r\n${fields.join('')}\r\n${body}`;
  socket.end(message, () => socket.destroy());
}

function carry(ws: WebSocket, socket: Duplex, hosted: HostedGateway, intake: Intake): void {
  let requestEnded = false;
  const body = new UploadBody(ws, hosted, intake.readTimeoutMs, (fault) => exchange.abort(fault));
  const answer = new TunnelAnswer(ws, socket, hosted, () => body.destroy());
  const exchange = hosted.sendStream('tunnel', { chunked: true, length: undefined, body }, answer);
  ws.on('message', (message: Buffer, isBinary) => {
    if (!isBinary || requestEnded) exchange.abort(Faults.notBinary);
    else if (message.length > 0) body.add(message);
    else {
      requestEnded = true;
      body.finish();
    }
  });
  ws.on('error', () => exchange.abort(Faults.clientLeft));
  ws.on('close', () => exchange.abort(Faults.clientLeft));
}

class TunnelAnswer implements ClientAnswer {
  readonly #ws: WebSocket;
  readonly #socket: Duplex;
  readonly #hosted: HostedGateway;
  readonly #finished: () => void;
  #status = 0;
  #stalled: NodeJS.Timeout | undefined;

  constructor(ws: WebSocket, socket: Duplex, hosted: HostedGateway, finished: () => void) {
    this.#ws = ws;
    this.#socket = socket;
    this.#hosted = hosted;
    this.#finished = finished;
  }

  // Only a refusal comes whole, and its status is all that a tunnel carries of it.
  whole(status: number): void {
    this.start(status);
    this.end();
  }

  start(status: number): void {
    this.#status = status;
    this.#hosted.noteStatus(status);
  }

  write(bytes: Uint8Array, exchange: Exchange): boolean {
    if (this.#status !== 200 || bytes.length === 0) return true;
    this.#hosted.usage.bytesDown += bytes.length;
    this.#ws.send(bytes);
    if (this.#ws.bufferedAmount < BACKLOG_BYTES || !this.#socket.writableNeedDrain) return true;
    this.#stalled = setTimeout(() => this.#ws.terminate(), this.#hosted.plan.timeoutMs);
    this.#socket.once('drain', () => {
      clearTimeout(this.#stalled);
      exchange.resume();
    });
    return false;
  }

  end(): void {
    this.#close(this.#status === 200 ? 1000 : 4000 + this.#status, '');
  }

  fail(fault: RelayFault): void {
    this.#hosted.noteFault(fault);
    this.#close(4000 + (this.#status === 200 ? Faults.cut : fault).status, fault.error);
  }

  #close(code: number, reason: string): void {
    clearTimeout(this.#stalled);
    this.#finished();
    this.#ws.close(code, reason);
  }
}
