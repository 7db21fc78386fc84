import { setMaxListeners } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { Limits, TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkCell, encodeTrunkReply, TRUNK_CELL_HEADER, TRUNK_DRAIN } from '@tacet/shared/trunk';
import { type WebSocket, WebSocketServer } from 'ws';
import type { Cells } from './cells.ts';

const MAX_TRUNKS = 512;
/** A relay that leaves this much unread loses the socket. It leaves room for the longest reply to a standard request. */
const MAX_UNSENT_BYTES = Limits.replyBytes + 8 * 1024 * 1024;
/** Relays ping every 15 s. */
const SILENCE_MS = 60_000;
/** How long a dismissed trunk stays for its held replies. */
const DISMISSED_MS = 10_000;

/** The gateway's end of the trunks: WebSockets on which a relay sends everyone's cells. */
export class Trunks {
  readonly #cells: Cells;
  readonly #openedBy = new WeakMap<WebSocket, IncomingMessage>();
  readonly #server = new WebSocketServer({
    noServer: true,
    maxPayload: Limits.cellBytes + TRUNK_CELL_HEADER,
    handleProtocols: () => TRUNK_PROTOCOL,
  });

  constructor(cells: Cells) {
    this.#cells = cells;
  }

  /** False if this is no request for a trunk, or there is no room for another. */
  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): boolean {
    const wanted = request.headers['sec-websocket-protocol']?.split(',').some((name) => name.trim() === TRUNK_PROTOCOL);
    if (!wanted || this.#server.clients.size >= MAX_TRUNKS) return false;
    this.#server.handleUpgrade(request, socket, head, (trunk) => {
      request.socket.setTimeout(SILENCE_MS, () => trunk.terminate());
      this.#openedBy.set(trunk, request);
      this.#serve(trunk, socket);
    });
    return true;
  }

  drain(): void {
    for (const trunk of this.#server.clients) trunk.send(TRUNK_DRAIN);
  }

  /** Asks the relay to leave each trunk whose opening request is unwelcome now, and cuts it if the relay stays. */
  dismiss(unwelcome: (request: IncomingMessage) => boolean): void {
    for (const trunk of this.#server.clients) {
      if (!unwelcome(this.#openedBy.get(trunk) as IncomingMessage)) continue;
      trunk.send(TRUNK_DRAIN);
      setTimeout(() => trunk.terminate(), DISMISSED_MS).unref();
    }
  }

  #serve(trunk: WebSocket, socket: Duplex): void {
    const closed = new AbortController();
    setMaxListeners(0, closed.signal);
    const gone = (): AbortSignal => closed.signal;
    trunk.on('error', () => trunk.terminate()).on('close', () => closed.abort());
    trunk.on('message', (message: Buffer, binary) => {
      if (!binary || message.length < TRUNK_CELL_HEADER) return trunk.close(1002);
      const { id, bytes } = decodeTrunkCell(message);
      this.#cells.serve(
        bytes,
        ({ status, body }) => {
          if (trunk.bufferedAmount > MAX_UNSENT_BYTES) return trunk.terminate();
          if (!socket.writableCorked) {
            socket.cork();
            process.nextTick(() => socket.uncork());
          }
          trunk.send(encodeTrunkReply(id, status, body));
        },
        gone,
      );
    });
  }
}
