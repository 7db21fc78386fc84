import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createSecureContext, type SecureContext } from 'node:tls';
import { CELLS_FIELD, CELLS_PROTOCOL, Limits, MediaType } from '@tacet/shared/http';
import { decodeTrunkReply, encodeTrunkCell } from '@tacet/shared/trunk';
import { type Dispatcher, Pool } from 'undici';
import { WebSocket } from 'ws';
import { benchError } from './scenario.ts';

export const TICK_MS = 100;
/** The covered clients that one gateway core is meant to serve. */
export const CLIENTS = 500;
/** Past this many unanswered cells a client drops the next, so that an overload cannot exhaust the generator. */
const UNANSWERED_PER_CLIENT = 8;
/** Well under a listener's backlog. */
const OPENING_AT_ONCE = 100;
const REPLY_TIMEOUT_MS = 10_000;
/** A gateway holds a reply for up to half a tick, to the nearest 4 ms. This is 10 ms past that. */
export const IN_TIME_MS = TICK_MS / 2 + 2 + 10;

/** A request that was sealed beforehand, so that the generator leaves the cores to the servers. */
export interface Shot {
  readonly bytes: Uint8Array;
  /** The body of the first 200 response in the latest load, kept so that it can be checked after the measurement. */
  reply?: Uint8Array | undefined;
}

export interface LoadResult {
  readonly sent: number;
  readonly answered: number;
  /** Those answered within `IN_TIME_MS` of the instant at which they were due to be sent. */
  readonly inTime: number;
  readonly seconds: number;
}

/** One client's way to the server. `done` is told whether the answer was a 200. */
interface CellSender {
  unanswered: number;
  send(shot: Shot, done: (ok: boolean) => void): void;
  close(): Promise<void> | void;
}

/** Clients that each send one cell a tick over their own connections, without waiting for replies. */
export class LoadCrowd {
  readonly #clients: CellSender[];

  /** Like our client, each uses a WebSocket if the server offers one, and otherwise posts. */
  static async open(url: string, size: number, ca?: string): Promise<LoadCrowd> {
    const secureContext = ca === undefined ? undefined : createSecureContext({ ca });
    const { origin, pathname } = new URL(url);
    const pool = new Pool(origin, { connect: { secureContext } });
    const { headers } = await pool
      .request({ method: 'GET', path: pathname })
      .then(async (response) => {
        await response.body.dump();
        return response;
      })
      .finally(() => pool.destroy());
    const open = headers[CELLS_FIELD] === CELLS_PROTOCOL ? socketSender : postSender;
    const clients: CellSender[] = [];
    while (clients.length < size) {
      const length = Math.min(OPENING_AT_ONCE, size - clients.length);
      clients.push(...(await Promise.all(Array.from({ length }, () => open(url, secureContext)))));
    }
    return new LoadCrowd(clients);
  }

  private constructor(clients: CellSender[]) {
    this.#clients = clients;
  }

  get cellsPerSecond(): number {
    return (this.#clients.length * 1000) / TICK_MS;
  }

  /** Sends the shots in order, and from the first again if `seconds` outlasts them. By default each goes once. */
  async send(shots: readonly Shot[], seconds = shots.length / this.cellsPerSecond): Promise<LoadResult> {
    const total = Math.round(seconds * this.cellsPerSecond);
    for (const shot of shots) shot.reply = undefined;
    const start = performance.now();
    let [sent, answered, inTime, failed] = [0, 0, 0, 0];
    while (sent < total) {
      const due = Math.min(total, ((performance.now() - start) * this.cellsPerSecond) / 1000);
      for (; sent < due; sent++) {
        const dueAt = start + (1000 * sent) / this.cellsPerSecond;
        this.#sendOne(sent % this.#clients.length, shots[sent % shots.length] as Shot, (ok) => {
          if (ok) answered++;
          else failed++;
          if (ok && performance.now() - dueAt <= IN_TIME_MS) inTime++;
        });
      }
      await sleep(1);
    }
    const elapsed = (performance.now() - start) / 1000;
    while (answered + failed < sent) await sleep(5);
    if (answered === 0) throw benchError(`None of ${sent} requests was answered with 200.`);
    return { sent, answered, inTime, seconds: elapsed };
  }

  async close(): Promise<void> {
    await Promise.all(this.#clients.map((client) => client.close()));
  }

  #sendOne(index: number, shot: Shot, done: (ok: boolean) => void): void {
    const client = this.#clients[index];
    if (!client || client.unanswered >= UNANSWERED_PER_CLIENT) {
      done(false);
      return;
    }
    client.unanswered++;
    client.send(shot, (ok) => {
      client.unanswered--;
      done(ok);
    });
  }
}

async function socketSender(url: string, secureContext: SecureContext | undefined): Promise<CellSender> {
  const ws = new WebSocket(url, CELLS_PROTOCOL, { ...{ secureContext }, perMessageDeflate: false });
  const waiting = new Map<number, { shot: Shot; done(ok: boolean): void }>();
  let nextId = 0;
  ws.on('error', () => {}).on('close', () => {
    for (const { done } of waiting.values()) done(false);
    waiting.clear();
  });
  ws.on('message', (message: Buffer, isBinary) => {
    if (!isBinary) return;
    const { id, status, bytes } = decodeTrunkReply(message);
    const cell = waiting.get(id);
    waiting.delete(id);
    if (cell && status === 200) cell.shot.reply ??= bytes;
    cell?.done(status === 200);
  });
  await once(ws, 'open');
  const posts = await postSender(url, secureContext);
  return {
    unanswered: 0,
    send(shot, done): void {
      if (ws.readyState !== WebSocket.OPEN || shot.bytes.length > Limits.cellBytes) posts.send(shot, done);
      else {
        waiting.set(nextId, { shot, done });
        ws.send(encodeTrunkCell(nextId++, shot.bytes));
      }
    },
    close(): Promise<void> | void {
      ws.terminate();
      return posts.close();
    },
  };
}

async function postSender(url: string, secureContext: SecureContext | undefined): Promise<CellSender> {
  const { origin, pathname, search } = new URL(url);
  const timeouts = { headersTimeout: REPLY_TIMEOUT_MS, bodyTimeout: REPLY_TIMEOUT_MS, keepAliveTimeout: 60_000 };
  const pool = new Pool(origin, { ...timeouts, connect: { secureContext } });
  const [path, headers] = [pathname + search, { 'content-type': MediaType.request }];
  return {
    unanswered: 0,
    send(shot, done): void {
      const parts: Buffer[] = [];
      let ok = false;
      const handler: Dispatcher.DispatchHandler = {
        onRequestStart: () => {},
        onResponseStart: (_, status) => {
          ok = status === 200;
        },
        onResponseData: (_, chunk) => shot.reply ?? parts.push(chunk),
        onResponseEnd: () => {
          if (ok) shot.reply ??= Buffer.concat(parts);
          done(ok);
        },
        onResponseError: () => done(false),
      };
      pool.dispatch({ method: 'POST', path, headers, body: shot.bytes }, handler);
    },
    close: () => pool.destroy(),
  };
}
