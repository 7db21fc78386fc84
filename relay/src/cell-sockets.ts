import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { CELLS_PROTOCOL, Limits } from '@tacet/shared/http';
import { decodeTrunkCell, encodeTrunkReply, RELAY_STATUS, TRUNK_CELL_HEADER, TRUNK_DRAIN } from '@tacet/shared/trunk';
import { WebSocket, WebSocketServer } from 'ws';
import { type ClientAnswer, describeFault, type Exchange, Faults, type RelayFault } from './answer.ts';
import type { Arrival } from './clients.ts';
import type { Front } from './forward.ts';
import type { Tenant, Tenants } from './tenants.ts';
import { refuseUpgrade } from './tunnel.ts';

/** A client that leaves this much unread, beyond what the kernel holds for it, loses its socket. */
const UNSENT_BYTES = 128 * 1024;
/** Each piece of an unfinished message costs far more memory than its bytes. */
const PIECES = { maxFragments: 4, maxBufferedChunks: 256 };
/** How long a draining relay waits for cells that were already on their way. */
const DRAIN_SILENCE_MS = 1000;

/** The WebSockets on which clients send cells. Each cell is admitted, counted and passed on as a POST of it would be. */
export class CellSockets {
  readonly #tenants: Tenants;
  readonly #front: Front;
  readonly #open = new Set<CellSocket>();
  #draining = false;
  readonly #handshakes = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    autoPong: false,
    maxPayload: TRUNK_CELL_HEADER + Limits.cellBytes,
    ...PIECES,
    handleProtocols: () => CELLS_PROTOCOL,
  }).on('wsClientError', (_, socket) => refuseUpgrade(socket, Faults.badUpgrade));

  constructor(tenants: Tenants, front: Front) {
    this.#tenants = tenants;
    this.#front = front;
  }

  get size(): number {
    return this.#open.size;
  }

  accept(request: IncomingMessage, socket: Duplex, head: Buffer, tenant: Tenant): void {
    const fault = this.#refusal(request);
    if (fault) {
      tenant.noteFault(fault);
      refuseUpgrade(socket, fault);
      return;
    }
    const { usage, plan } = tenant;
    const from = { socket: request.socket, headers: { 'x-forwarded-for': request.headers['x-forwarded-for'] } };
    this.#handshakes.handleUpgrade(request, socket, head, (ws) => this.#serve(ws, from, plan.path, usage));
  }

  /** A client's cells are its sign of life, so nothing is pinged. This also ends one that never finishes a message. */
  nextSecond(): void {
    const cutoff = performance.now() - (this.#draining ? DRAIN_SILENCE_MS : this.#front.readTimeoutMs);
    for (const client of this.#open) if (client.waiting === 0 && client.heardAt < cutoff) client.ws.terminate();
  }

  drain(): void {
    this.#draining = true;
    for (const client of this.#open) {
      client.heardAt = performance.now();
      client.ws.send(TRUNK_DRAIN);
    }
  }

  #refusal(request: IncomingMessage): RelayFault | undefined {
    if (this.#draining) return Faults.stopping;
    if (!this.#front.clients.admitRequest(request)) return Faults.clientRate;
    return this.#front.clients.admitForwardedConnection(request) ? undefined : Faults.clientConnections;
  }

  #serve(ws: WebSocket, from: Arrival, path: string, usage: Tenant['usage']): void {
    const client = new CellSocket(ws);
    this.#open.add(client);
    usage.clientSockets++;
    ws.on('error', () => ws.terminate());
    ws.on('close', () => {
      this.#open.delete(client);
      usage.clientSockets--;
    });
    ws.on('ping', (data) => {
      if (!this.#front.clients.admitRequest(from)) ws.terminate();
      else if (client.writable()) ws.pong(data);
    });
    ws.on('pong', () => this.#front.clients.admitRequest(from) || ws.terminate());
    ws.on('message', (message: Buffer, isBinary) => {
      if (!isBinary || message.length < TRUNK_CELL_HEADER) return ws.terminate();
      client.heardAt = performance.now();
      const { id, bytes } = decodeTrunkCell(message);
      // Looked up for each cell, so that a reload applies at once and costs no client its socket.
      const tenant = this.#tenants.find(path);
      if (!tenant) {
        this.#tenants.usage('').countFault(Faults.notFound);
        return client.refuse(id, Faults.notFound);
      }
      const fault = this.#front.clients.admitRequest(from) ? tenant.refusal(false, bytes.length) : Faults.clientRate;
      if (!fault && tenant.admitCell()) return tenant.sendCell(bytes, new SocketAnswer(client, id, tenant));
      tenant.noteFault(fault ?? Faults.overloaded);
      client.refuse(id, fault ?? Faults.overloaded);
    });
  }
}

class CellSocket {
  readonly ws: WebSocket;
  heardAt = performance.now();
  waiting = 0;

  constructor(ws: WebSocket) {
    this.ws = ws;
  }

  writable(): boolean {
    if (this.ws.bufferedAmount > UNSENT_BYTES) this.ws.terminate();
    return this.ws.readyState === WebSocket.OPEN;
  }

  reply(id: number, status: number, body: Uint8Array): void {
    if (this.writable()) this.ws.send(encodeTrunkReply(id, status, body));
  }

  refuse(id: number, fault: RelayFault): void {
    this.reply(id, RELAY_STATUS + fault.status, Buffer.from(describeFault(fault).body));
  }
}

/** Answers one cell. Its exchange runs to the end even if the client has left, so the gateway does not see that. */
class SocketAnswer implements ClientAnswer {
  readonly #client: CellSocket;
  readonly #id: number;
  readonly #tenant: Tenant;
  #status = 0;
  #parts: Uint8Array[] | undefined;
  #length = 0;

  constructor(client: CellSocket, id: number, tenant: Tenant) {
    this.#client = client;
    this.#id = id;
    this.#tenant = tenant;
    client.waiting++;
  }

  whole(status: number, _: string | undefined, body: Uint8Array): void {
    if (body.length > Limits.cellBytes) {
      this.fail(Faults.answerTooLarge);
      return;
    }
    this.#tenant.noteStatus(status);
    this.#tenant.usage.bytesDown += body.length;
    this.#client.reply(this.#id, status, body);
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
    this.#tenant.noteFault(fault);
    this.#client.refuse(this.#id, fault);
    this.#finish();
  }

  #finish(): void {
    this.#client.waiting--;
    this.#tenant.usage.cellsInFlight--;
  }
}
