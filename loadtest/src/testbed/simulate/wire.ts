import { transitMs } from '../../tap/index.ts';
import type { Network, TraceEvent } from '../model.ts';
import type { Random } from '../random.ts';
import type { VirtualClock } from './clock.ts';
import { OVERHEAD } from './overheads.ts';

const TLS_RECORD_BYTES = 16_384;

/** One HTTP exchange, from the server's side. */
export interface WireResponse {
  /** Sends part of the response; the `last` frees the connection. */
  respond(size: number, last: boolean, onArrival?: () => void): void;
}

interface WireConnection {
  readonly id: number;
  readonly endpoint: string | undefined;
  busy: boolean;
  /** TCP keeps order, so nothing arrives before what was sent earlier. */
  arrivesAt: Record<TraceEvent['direction'], number>;
}

/** A client's HTTP/1.1 connections and WebSocket over TLS, as the tap would record them. The first to each endpoint is open already. */
export class Wire {
  readonly events: TraceEvent[] = [];
  readonly #connections: WireConnection[] = [];
  readonly #clock: VirtualClock;
  readonly #transit: (size: number) => number;
  #socket: { connection: WireConnection; open: boolean } | undefined;

  constructor(clock: VirtualClock, { rttMs, loss }: Network, random: Random) {
    this.#clock = clock;
    this.#transit = (size) => transitMs(size, { delayMs: rttMs / 2, loss, random });
  }

  request(size: number, onArrival: (exchange: WireResponse) => void, endpoint?: string): void {
    const known = this.#connections.filter((other) => other.endpoint === endpoint);
    const free = known.find(({ busy }) => !busy);
    const connection = free ?? this.#connect(endpoint);
    connection.busy = true;
    const respond: WireResponse['respond'] = (bytes, last, onResponse) =>
      this.#down(connection, bytes, () => {
        if (last) connection.busy = false;
        onResponse?.();
      });
    const send = (): void => this.#up(connection, size, () => onArrival({ respond }));
    if (free || known.length === 0) send();
    else this.#shakeHands(connection, send);
  }

  /** Sends a cell on the WebSocket. The first cell sets about opening that, and cells are posted until it is open. */
  cell(size: number, onArrival: (respond: (size: number, onResponse: () => void) => void) => void): void {
    const { socketCell, cellHead } = OVERHEAD;
    if (this.#socket?.open) {
      const { connection } = this.#socket;
      this.#up(connection, socketCell.up + size, () =>
        onArrival((bytes, onResponse) => this.#down(connection, socketCell.down + bytes, onResponse)),
      );
      return;
    }
    this.request(cellHead.up + size, (exchange) =>
      onArrival((bytes, onResponse) => exchange.respond(cellHead.down + bytes, true, onResponse)),
    );
    if (!this.#socket) this.#openSocket();
  }

  #openSocket(): void {
    const socket = { connection: this.#connect(undefined), open: false };
    const { connection } = socket;
    const opened = (): void => {
      socket.open = true;
    };
    this.#socket = socket;
    const { up, down } = OVERHEAD.upgrade;
    this.#shakeHands(connection, () => this.#up(connection, up, () => this.#down(connection, down, opened)));
  }

  #connect(endpoint: string | undefined): WireConnection {
    const connection = { id: this.#connections.length, endpoint, busy: true, arrivesAt: { up: 0, down: 0 } };
    this.#connections.push(connection);
    return connection;
  }

  /** TCP's round trip, then that of TLS 1.3. */
  #shakeHands(connection: WireConnection, then: () => void): void {
    const { up, down } = OVERHEAD.tlsHandshake;
    this.#up(connection, up, () => this.#clock.after(2 * this.#transit(1), () => this.#down(connection, down, then)));
  }

  #up(connection: WireConnection, size: number, onArrival: () => void): void {
    this.#record(connection, 'up', size);
    this.#clock.at(this.#arrival(connection, 'up', size), onArrival);
  }

  #down(connection: WireConnection, size: number, onArrival: () => void): void {
    this.#clock.at(this.#arrival(connection, 'down', size), () => {
      this.#record(connection, 'down', size);
      onArrival();
    });
  }

  #arrival({ arrivesAt }: WireConnection, direction: TraceEvent['direction'], size: number): number {
    arrivesAt[direction] = Math.max(arrivesAt[direction], this.#clock.now() + this.#transit(size));
    return arrivesAt[direction];
  }

  #record({ id, endpoint }: WireConnection, direction: TraceEvent['direction'], bytes: number): void {
    const size = bytes + OVERHEAD.tlsRecord * Math.ceil(bytes / TLS_RECORD_BYTES);
    this.events.push({ at: this.#clock.now(), connection: id, direction, size, ...(endpoint && { endpoint }) });
  }
}
