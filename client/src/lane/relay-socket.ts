import { backoffMs } from '@tacet/runtime/limits';
import { TacetError } from '@tacet/shared/errors';
import { MediaType } from '@tacet/shared/http';
import { decodeTrunkReply, encodeTrunkCell, RELAY_STATUS, TRUNK_DRAIN, TRUNK_REPLY_HEADER } from '@tacet/shared/trunk';
import type { WebSocket } from 'ws';
import { explainResponse } from './outer-errors.ts';

/** Gateways hold a reply for at most 2.5 s. */
export const CELL_MS = 10_000;
/** A socket that owes a reply and has been silent this long may be dead, so cells are posted until it speaks. */
const STALLED_MS = 3000;
const RETRY_MS = { firstMs: 1000, maxMs: 300_000 };
/** A socket that was still answering at this age worked, and its loss does not lengthen the wait for the next. */
const PROVEN_MS = 10_000;

export type OnReply = (reply: Uint8Array | TacetError) => void;

/**
 * Keeps a WebSocket to one relay for cells. It sees sealed bytes only, and opens, uses and gives up a socket by the
 * instants of cells and replies alone. It sends one message for each cell and no ping.
 */
export class RelaySocket {
  readonly #relay: string;
  readonly #open: (signal: AbortSignal) => Promise<WebSocket>;
  readonly #all = new Set<CellSocket>();
  #current: CellSocket | undefined;
  #dialling: AbortController | undefined;
  #failures = 0;
  #retryAt = 0;

  constructor(relay: string, open: (signal: AbortSignal) => Promise<WebSocket>) {
    this.#relay = relay;
    this.#open = open;
  }

  /** Returns false if the cell must be posted. No cell waits for a socket, and none is sent twice. */
  send(cell: Uint8Array, done: OnReply): boolean {
    if (this.#current) return this.#current.send(cell, done);
    if (!this.#dialling && performance.now() >= this.#retryAt) void this.#dial();
    return false;
  }

  /** Fails the unanswered cells. The next cell opens a new socket. */
  disconnect(): void {
    this.#dialling?.abort();
    this.#dialling = this.#current = undefined;
    for (const connection of this.#all) connection.destroy();
  }

  async #dial(): Promise<void> {
    const dialling = new AbortController();
    this.#dialling = dialling;
    // Why it failed does not matter: the posts that go on meanwhile report any fault of the relay's.
    const ws = await this.#open(dialling.signal).catch(() => undefined);
    if (dialling.signal.aborted) return ws?.terminate();
    this.#dialling = undefined;
    if (!ws) return this.#backOff();
    const connection = new CellSocket(this.#relay, ws, (workedMs) => {
      if (workedMs > PROVEN_MS) this.#failures = 0;
      if (this.#current !== connection) return;
      this.#current = undefined;
      this.#backOff();
    });
    this.#current = connection;
    this.#all.add(connection);
    ws.once('close', () => this.#all.delete(connection)).resume();
  }

  #backOff(): void {
    this.#retryAt = performance.now() + backoffMs(this.#failures++, RETRY_MS);
  }
}

/** One WebSocket, and the cells that wait on it, oldest first. */
class CellSocket {
  readonly #relay: string;
  readonly #ws: WebSocket;
  readonly #waiting = new Map<number, { done: OnReply; sentAt: number }>();
  readonly #openedAt = performance.now();
  #heardAt = this.#openedAt;
  #nextId = 0;
  #draining = false;

  /** `leave` is called when it takes no more cells, with the time for which it had replies. */
  constructor(relay: string, ws: WebSocket, leave: (workedMs: number) => void) {
    this.#relay = relay;
    this.#ws = ws;
    const clock = setInterval(() => this.#expire(), 1000).unref();
    ws.on('message', (message: Buffer, isBinary) => {
      if (isBinary) this.#receive(message);
      else if (message.toString() === TRUNK_DRAIN) {
        this.#draining = true;
        leave(this.#heardAt - this.#openedAt);
      }
      if (this.#draining && this.#waiting.size === 0) this.destroy();
    });
    ws.on('error', () => this.destroy());
    ws.on('close', () => {
      clearInterval(clock);
      leave(this.#heardAt - this.#openedAt);
      for (const id of this.#waiting.keys()) this.#answer(id, this.#unreachable('the connection was cut'));
    });
  }

  send(cell: Uint8Array, done: OnReply): boolean {
    const now = performance.now();
    const [oldest] = this.#waiting.values();
    if (oldest && now - Math.max(oldest.sentAt, this.#heardAt) > STALLED_MS) return false;
    if (this.#ws.readyState !== this.#ws.OPEN) return false;
    const id = this.#nextId;
    this.#nextId = (id + 1) >>> 0;
    this.#waiting.set(id, { done, sentAt: now });
    this.#ws.send(encodeTrunkCell(id, cell));
    return true;
  }

  destroy(): void {
    this.#ws.terminate();
  }

  #receive(message: Buffer): void {
    if (message.length < TRUNK_REPLY_HEADER) {
      this.destroy();
      return;
    }
    const { id, status, bytes: body } = decodeTrunkReply(message);
    if (!this.#waiting.has(id)) return;
    this.#heardAt = performance.now();
    if (status === 200) {
      this.#answer(id, body);
      return;
    }
    const headers = {
      'content-type': MediaType.problem,
      'proxy-status': status > RELAY_STATUS ? 'tacet; error=unnamed' : undefined,
    };
    this.#answer(id, explainResponse(this.#relay, { status: status % RELAY_STATUS, headers, body }));
  }

  #expire(): void {
    const cutoff = performance.now() - CELL_MS;
    for (const [id, { sentAt }] of this.#waiting) {
      if (sentAt > cutoff) return;
      // Unsent bytes would otherwise pile up behind a relay that answers and does not read.
      if (this.#heardAt < cutoff || this.#draining || this.#ws.bufferedAmount > 0) this.destroy();
      this.#answer(id, this.#unreachable('it did not answer in time'));
    }
  }

  #answer(id: number, reply: Uint8Array | TacetError): void {
    const cell = this.#waiting.get(id);
    this.#waiting.delete(id);
    cell?.done(reply);
  }

  #unreachable(cause: string): TacetError {
    return new TacetError('RELAY_UNREACHABLE', `Cannot reach the relay ${this.#relay}: ${cause}.`);
  }
}
