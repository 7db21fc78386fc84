import { subscribe } from 'node:diagnostics_channel';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Server, type Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { decodeTrunkCell, decodeTrunkReply } from '@tacet/shared/trunk';
import * as ws from 'ws';
import { tapClock } from '../../tap/index.ts';
import type { TraceEvent } from '../model.ts';

type Answered = (size: number, status: number) => void;

/**
 * What a curious relay could write down about each client: the size and time of every request and of every piece of
 * a response, and each status. It listens to the HTTP and WebSocket servers of its thread, so
 * the real relay runs unchanged.
 */
export class RelayLog {
  readonly #byPorts = new Map<string, TraceEvent[]>();
  readonly #bytesRead = new WeakMap<Socket, number>();
  #exchanges = 0;

  constructor() {
    subscribe('http.server.request.start', (message) => {
      const { request, response } = message as { request: IncomingMessage; response: ServerResponse };
      this.#watch(request, response);
    });
    // An upgrade has no channel to subscribe to.
    const watch = this.#watchSocket.bind(this);
    const { emit } = Server.prototype;
    Server.prototype.emit = function (this: Server, event: string, ...args: unknown[]): boolean {
      if (event === 'upgrade') watch(args[1] as Socket);
      return Reflect.apply(emit, this, [event, ...args]);
    };
  }

  /** From now on, exchanges between these ports are added to `events`. One port may be connected to several servers. */
  attribute(from: number, to: number, events: TraceEvent[]): void {
    this.#byPorts.set(`${from} ${to}`, events);
  }

  /** Notes a request. The result notes a piece of its response. */
  note(client: Socket, size: number): Answered {
    const events = this.#byPorts.get(`${client.remotePort} ${client.localPort}`);
    const connection = this.#exchanges++;
    events?.push({ at: tapClock(), connection, direction: 'up', size });
    return (bytes, status) =>
      void events?.push({ at: tapClock(), connection, direction: 'down', size: bytes, endpoint: `status ${status}` });
  }

  #watchSocket(client: Socket): void {
    const waiting = new Map<number, Answered>();
    const up = messagesOf('client', (message) => {
      const { id, bytes } = decodeTrunkCell(message);
      waiting.set(id, this.note(client, bytes.length));
    });
    const down = messagesOf('server', (message) => {
      const { id, bytes, status } = decodeTrunkReply(message);
      waiting.get(id)?.(bytes.length, status);
      waiting.delete(id);
    });
    client.prependListener('data', up);
    const write = client.write.bind(client) as (...args: unknown[]) => boolean;
    client.write = (...args: unknown[]): boolean => {
      // The handshake's answer is text.
      if (args[0] instanceof Uint8Array) down(args[0]);
      return write(...args);
    };
  }

  #watch(request: IncomingMessage, response: ServerResponse): void {
    const { socket } = request;
    let answered: Answered | undefined;
    let begun = false;
    const received = (): Answered => {
      answered ??= this.note(socket, socket.bytesRead - (this.#bytesRead.get(socket) ?? 0));
      this.#bytesRead.set(socket, socket.bytesRead);
      return answered;
    };
    request.once('end', () => answered || received());
    for (const method of ['write', 'end'] as const) {
      const send = response[method].bind(response) as (...args: unknown[]) => never;
      response[method] = (...args: unknown[]): never => {
        const [piece] = args;
        const size = typeof piece === 'string' || piece instanceof Uint8Array ? Buffer.byteLength(piece) : 0;
        if (size > 0 || !begun) received()(size, response.statusCode);
        begun = true;
        return send(...args);
      };
    }
  }
}

/** Reads the binary messages in one direction of a WebSocket, from copies of its bytes, since unmasking changes them. */
function messagesOf(sender: 'client' | 'server', onMessage: (message: Buffer) => void): (bytes: Uint8Array) => void {
  // Exported by `ws`, and missing from its types.
  const { Receiver } = ws as unknown as { Receiver: new (options: { isServer: boolean }) => Writable };
  const receiver = new Receiver({ isServer: sender === 'client' });
  receiver.on('message', (message: Buffer, binary: boolean) => binary && onMessage(message));
  return (bytes) => void receiver.write(Buffer.from(bytes));
}
