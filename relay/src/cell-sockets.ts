import { hash } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import {
  type ClientAnswer,
  describeFault,
  type Exchange,
  Faults,
  type RelayFault,
} from '@tacet/runtime/forwarding/answer';
import { FrameReader, FrameType, frame, replyFrame } from '@tacet/runtime/forwarding/frames';
import { CELLS_PROTOCOL, Limits } from '@tacet/shared/http';
import { decodeTrunkCell, RELAY_STATUS, TRUNK_CELL_HEADER, TRUNK_DRAIN } from '@tacet/shared/trunk';
import type { Arrival } from './clients.ts';
import type { Intake } from './forward.ts';
import type { HostedGateway, HostedGateways } from './hosted.ts';
import { refuseUpgrade } from './tunnel.ts';

/** A client that leaves this much unread, beyond what the kernel holds for it, loses its socket. */
const UNSENT_BYTES = 128 * 1024;
/** How long a draining relay waits for cells that were already on their way. */
const DRAIN_SILENCE_MS = 1000;
/** RFC 6455 §4.2.2. */
const HANDSHAKE = { key: /^[A-Za-z0-9+/]{22}==$/, suffix: '258EAFA5-E914-47DA-95CA-C5AB0DC85B11', version: '13' };

/** The WebSockets on which clients send cells. Each cell is admitted, counted and passed on as a POST of it would be. */
export class CellSockets {
  readonly #gateways: HostedGateways;
  readonly #intake: Intake;
  readonly #open = new Set<CellSocket>();
  #draining = false;

  constructor(gateways: HostedGateways, intake: Intake) {
    this.#gateways = gateways;
    this.#intake = intake;
  }

  get size(): number {
    return this.#open.size;
  }

  accept(request: IncomingMessage, head: Buffer, hosted: HostedGateway): void {
    const { socket, headers } = request;
    const fault = this.#refusal(request);
    if (fault) {
      hosted.noteFault(fault);
      refuseUpgrade(socket, fault);
      return;
    }
    if (socket.destroyed) return;
    const accept = hash('sha1', headers['sec-websocket-key'] + HANDSHAKE.suffix, 'base64');
    socket.write(
      'HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: upgrade\r\n' +
        `sec-websocket-accept: ${accept}\r\nsec-websocket-protocol: ${CELLS_PROTOCOL}\r\n\r\n`,
    );
    this.#serve({ socket, headers: { 'x-forwarded-for': headers['x-forwarded-for'] } }, head, hosted);
  }

  /** A client's cells are its sign of life, so nothing is pinged. This also ends one that never finishes a message. */
  nextSecond(): void {
    const cutoff = performance.now() - (this.#draining ? DRAIN_SILENCE_MS : this.#intake.readTimeoutMs);
    for (const client of this.#open) if (client.waiting === 0 && client.heardAt < cutoff) client.socket.destroy();
  }

  drain(): void {
    this.#draining = true;
    for (const client of this.#open) {
      client.heardAt = performance.now();
      client.write(frame(FrameType.text, Buffer.from(TRUNK_DRAIN)));
    }
  }

  #refusal(request: IncomingMessage): RelayFault | undefined {
    if (this.#draining) return Faults.stopping;
    if (!this.#intake.clients.admitRequest(request)) return Faults.clientRate;
    const { 'sec-websocket-key': key = '', 'sec-websocket-version': version } = request.headers;
    if (request.method !== 'GET' || !HANDSHAKE.key.test(key) || version !== HANDSHAKE.version) return Faults.badUpgrade;
    return this.#intake.clients.admitForwardedConnection(request) ? undefined : Faults.clientConnections;
  }

  #serve(from: Arrival, head: Buffer, { usage, plan: { path } }: HostedGateway): void {
    const { socket } = from;
    const client = new CellSocket(socket);
    const reader = new FrameReader((type, payload) => {
      if (!socket.writable) return;
      if (type === FrameType.binary && payload.length >= TRUNK_CELL_HEADER) this.#forward(client, from, path, payload);
      else if (type === FrameType.close) socket.end(frame(type, payload.subarray(0, 2)), () => socket.destroy());
      else if (!this.#intake.clients.admitRequest(from)) socket.destroy();
      else if (type === FrameType.ping) client.write(frame(FrameType.pong, payload));
      else if (type !== FrameType.pong) socket.destroy();
    });
    const read = (bytes: Buffer): unknown => reader.push(bytes) || socket.destroy();
    this.#open.add(client);
    usage.clientSockets++;
    socket
      .setTimeout(0)
      .on('data', read)
      .on('end', () => socket.destroy());
    socket.on('close', () => {
      this.#open.delete(client);
      usage.clientSockets--;
    });
    read(head);
  }

  #forward(client: CellSocket, from: Arrival, path: string, message: Buffer): void {
    client.heardAt = performance.now();
    const { id, bytes } = decodeTrunkCell(message);
    // Looked up for each cell, so that a reload applies at once and costs no client its socket.
    const hosted = this.#gateways.find(path);
    if (!hosted) {
      this.#gateways.usage('').countFault(Faults.notFound);
      client.refuse(id, Faults.notFound);
      return;
    }
    const fault = this.#intake.clients.admitRequest(from) ? hosted.refusal(false, bytes.length) : Faults.clientRate;
    if (!fault && hosted.admitCell()) {
      hosted.sendCell(bytes, new SocketAnswer(client, id, hosted));
      return;
    }
    hosted.noteFault(fault ?? Faults.overloaded);
    client.refuse(id, fault ?? Faults.overloaded);
  }
}

class CellSocket {
  readonly socket: Socket;
  heardAt = performance.now();
  waiting = 0;

  constructor(socket: Socket) {
    this.socket = socket;
  }

  write(bytes: Buffer): void {
    if (this.socket.writableLength > UNSENT_BYTES) this.socket.destroy();
    else if (this.socket.writable) this.socket.write(bytes);
  }

  refuse(id: number, fault: RelayFault): void {
    this.write(replyFrame(id, RELAY_STATUS + fault.status, Buffer.from(describeFault(fault).body)));
  }
}

/** Answers one cell. Its exchange runs to the end even if the client has left, so the gateway does not see that. */
class SocketAnswer implements ClientAnswer {
  readonly #client: CellSocket;
  readonly #id: number;
  readonly #hosted: HostedGateway;
  #status = 0;
  #parts: Uint8Array[] | undefined;
  #length = 0;

  constructor(client: CellSocket, id: number, hosted: HostedGateway) {
    this.#client = client;
    this.#id = id;
    this.#hosted = hosted;
    client.waiting++;
  }

  whole(status: number, _: string | undefined, body: Uint8Array): void {
    if (body.length > Limits.cellBytes) {
      this.fail(Faults.answerTooLarge);
      return;
    }
    this.#hosted.noteStatus(status);
    this.#hosted.usage.bytesDown += body.length;
    this.#client.write(replyFrame(this.#id, status, body));
    this.#finish();
  }

  start(status: number): void {
    this.#status = status;
  }

  write(bytes: Uint8Array, exchange: Exchange): boolean {
    this.#length += bytes.length;
    this.#parts ??= [];
    if (this.#length > Limits.cellBytes) exchange.abort(Faults.answerTooLarge);
    else this.#parts.push(bytes);
    return true;
  }

  end(): void {
    this.whole(this.#status, undefined, Buffer.concat(this.#parts ?? []));
  }

  fail(fault: RelayFault): void {
    this.#hosted.noteFault(fault);
    this.#client.refuse(this.#id, fault);
    this.#finish();
  }

  #finish(): void {
    this.#client.waiting--;
    this.#hosted.usage.cellsInFlight--;
  }
}
