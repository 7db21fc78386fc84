import type { Socket } from 'node:net';
import { Limits, MediaType, TRUNK_PROTOCOL } from '@tacet/shared/http';
import { decodeTrunkReply, TRUNK_DRAIN, TRUNK_REPLY_HEADER } from '@tacet/shared/trunk';
import { type ClientOptions, WebSocket } from 'ws';
import type { Share } from '../limits.ts';
import { type ClientAnswer, Faults } from './answer.ts';
import { CONNECT_TIMEOUT_MS } from './connect.ts';
import { cellFrames } from './frames.ts';
import { isErrorStatus, RESPONSE_BYTES } from './post.ts';

const PING_MS = 15_000;
const BACKLOG_BYTES = 2 * 1024 * 1024;
/** More than a cell and one read together, so that cells never need room. */
const UNCOUNTED_BYTES = 256 * 1024;

export interface WaitingCell {
  readonly cell: Uint8Array;
  readonly answer: ClientAnswer;
}

interface TrunkSocketEvents {
  opened(): void;
  /** The gateway wants no more cells on this socket. */
  draining(): void;
  /** `refusal` is the HTTP status with which the gateway declined the upgrade, if it did. */
  closed(refusal: number | undefined): void;
}

/** One WebSocket of a trunk, and the cells that wait on it. */
export class TrunkSocket {
  readonly #ws: WebSocket;
  readonly #waiting = new Map<number, { answer: ClientAnswer; sentAt: number }>();
  #socket: Socket | undefined;
  #nextId = 0;
  #retired = false;
  #pingedAt = performance.now();
  #heard = true;

  constructor(url: string, options: ClientOptions, room: Share, events: TrunkSocketEvents) {
    const ws = new WebSocket(url, TRUNK_PROTOCOL, {
      ...options,
      handshakeTimeout: CONNECT_TIMEOUT_MS,
      maxPayload: RESPONSE_BYTES,
      perMessageDeflate: false,
    });
    this.#ws = ws;
    let refusal: number | undefined;
    ws.on('upgrade', (response) => {
      this.#socket = response.socket;
    });
    ws.on('unexpected-response', (_, response) => {
      refusal = response.statusCode;
      ws.terminate();
    });
    ws.on('open', () => {
      boundArrivals(ws, this.#socket as Socket, room);
      events.opened();
    });
    ws.on('pong', () => {
      this.#heard = true;
    });
    ws.on('message', (message: Buffer, isBinary) => {
      this.#heard = true;
      if (isBinary) this.#receive(message);
      else if (message.toString() === TRUNK_DRAIN) events.draining();
    });
    ws.on('error', () => ws.terminate());
    ws.on('close', () => {
      for (const { answer } of this.#waiting.values()) answer.fail(Faults.cut);
      this.#waiting.clear();
      events.closed(refusal);
    });
  }

  get open(): boolean {
    return this.#ws.readyState === WebSocket.OPEN;
  }

  get waiting(): number {
    return this.#waiting.size;
  }

  get full(): boolean {
    return this.#ws.bufferedAmount > BACKLOG_BYTES;
  }

  /** Sends the cells in one write. Without compression `ws` queues nothing, so its own frames stay in order with these. */
  send(cells: readonly WaitingCell[]): void {
    const sentAt = performance.now();
    this.#socket?.write(cellFrames(this.#nextId, cells));
    for (const { answer } of cells) {
      this.#waiting.set(this.#nextId, { answer, sentAt });
      this.#nextId = (this.#nextId + 1) >>> 0;
    }
  }

  /** Closes once the waiting cells are answered. */
  retire(): void {
    this.#retired = true;
    if (this.#waiting.size === 0) this.#ws.close(1000);
  }

  destroy(): void {
    this.#ws.terminate();
  }

  /** Gives up on cells older than `timeoutMs`, and on the socket if the gateway has missed a ping. */
  check(now: number, timeoutMs: number): void {
    for (const [id, { answer, sentAt }] of this.#waiting) {
      if (now - sentAt < timeoutMs) break;
      this.#forget(id);
      answer.fail(Faults.timeout);
    }
    if (!this.open || now - this.#pingedAt < PING_MS) return;
    if (this.#heard) this.#ws.ping();
    else this.destroy();
    this.#heard = false;
    this.#pingedAt = now;
  }

  #receive(message: Buffer): void {
    if (message.length < TRUNK_REPLY_HEADER) {
      this.destroy();
      return;
    }
    const { id, status, bytes } = decodeTrunkReply(message);
    const answer = this.#waiting.get(id)?.answer;
    if (!answer) return;
    this.#forget(id);
    if (status === 200) answer.whole(status, MediaType.response, bytes);
    else if (!isErrorStatus(status)) answer.fail(Faults.badAnswer);
    else if (bytes.length > Limits.cellBytes) answer.fail(Faults.answerTooLarge);
    else answer.whole(status, bytes.length > 0 ? MediaType.problem : undefined, bytes);
  }

  #forget(id: number): void {
    this.#waiting.delete(id);
    if (this.#retired) this.retire();
  }
}

/** `ws` keeps a message until it is whole, so a gateway could fill the relay's memory with ones that it never ends. */
function boundArrivals(ws: WebSocket, socket: Socket, room: Share): void {
  let arrived = 0;
  let taken = 0;
  const release = (): void => {
    if (taken > 0) room.release(taken);
    arrived = taken = 0;
  };
  socket.prependListener('data', ({ length }: Buffer) => {
    arrived += length;
    if (arrived <= UNCOUNTED_BYTES) return;
    if (room.take(length)) taken += length;
    else ws.terminate();
  });
  ws.prependListener('message', release).on('close', release);
}
