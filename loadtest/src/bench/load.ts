import { setTimeout as sleep } from 'node:timers/promises';
import { MediaType } from '@tacet/shared/http';
import { type Dispatcher, Pool } from 'undici';
import { benchError } from './scenario.ts';

export const TICK_MS = 100;
/** The covered clients that one gateway core is meant to serve. */
export const CLIENTS = 500;
/** Past this many unanswered cells a client drops the next, so that an overload cannot exhaust the generator. */
const UNANSWERED_PER_CLIENT = 8;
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

/** Clients that each send one cell a tick over their own connections, without waiting for replies. */
export class LoadCrowd {
  readonly #path: string;
  readonly #clients: { pool: Pool; unanswered: number }[];

  constructor(url: string, size: number) {
    const { origin, pathname, search } = new URL(url);
    const timeouts = { headersTimeout: REPLY_TIMEOUT_MS, bodyTimeout: REPLY_TIMEOUT_MS, keepAliveTimeout: 60_000 };
    this.#path = pathname + search;
    this.#clients = Array.from({ length: size }, () => ({ pool: new Pool(origin, timeouts), unanswered: 0 }));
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
        this.#post(sent % this.#clients.length, shots[sent % shots.length] as Shot, (ok) => {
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
    await Promise.all(this.#clients.map(({ pool }) => pool.destroy()));
  }

  #post(index: number, shot: Shot, done: (ok: boolean) => void): void {
    const client = this.#clients[index];
    if (!client || client.unanswered >= UNANSWERED_PER_CLIENT) {
      done(false);
      return;
    }
    client.unanswered++;
    const parts: Buffer[] = [];
    let ok = false;
    const handler: Dispatcher.DispatchHandler = {
      onRequestStart: () => {},
      onResponseStart: (_, status) => {
        ok = status === 200;
      },
      onResponseData: (_, chunk) => shot.reply ?? parts.push(chunk),
      onResponseEnd: () => {
        client.unanswered--;
        if (ok) shot.reply ??= Buffer.concat(parts);
        done(ok);
      },
      onResponseError: () => {
        client.unanswered--;
        done(false);
      },
    };
    const headers = { 'content-type': MediaType.request };
    client.pool.dispatch({ method: 'POST', path: this.#path, headers, body: shot.bytes }, handler);
  }
}
