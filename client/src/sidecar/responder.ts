import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { encodeJson, encodeSse, SSE_KEEP_ALIVE, SSE_TYPE } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { Failure } from './adapters.ts';

const STREAM_HEADERS = { 'content-type': SSE_TYPE, 'cache-control': 'no-cache', 'x-accel-buffering': 'no' };
const PADDED_HEADERS = { ...STREAM_HEADERS, 'content-type': 'application/json' };

/** One answer to a local caller, a JSON document or a stream, which need never be silent for long. */
export class SidecarResponder {
  /** Aborts when the caller leaves or has its answer. */
  readonly signal: AbortSignal;
  readonly #response: ServerResponse;
  readonly #keepAliveMs: number;
  #timer: NodeJS.Timeout | undefined;
  #refusal: number | undefined;
  #streaming = false;

  constructor(response: ServerResponse, keepAliveMs: number) {
    const left = new AbortController();
    this.signal = left.signal;
    this.#response = response;
    this.#keepAliveMs = keepAliveMs;
    response.once('close', () => {
      clearInterval(this.#timer);
      left.abort();
    });
  }

  get started(): boolean {
    return this.#response.headersSent;
  }

  /** Takes what the agent's answer says besides its body, if there is still time to pass it on. */
  adopt(status: number, headers: Fields): void {
    if (this.started) return;
    // A client looks for these statuses to renew its credentials or to slow down.
    this.#refusal = [401, 403, 429].includes(status) ? status : undefined;
    for (const [name, value] of headers) this.#response.setHeader(name, value);
  }

  /**
   * Fills each silence from now on. A stream's comment and the white space before a document settle the status at 200,
   * and an interim response does not. Until the first of them, a call that fails gets plain JSON.
   */
  keepAlive(filler: 'comment' | 'space' | 'interim'): void {
    if (this.signal.aborted) return;
    this.#timer ??= setInterval(() => {
      if (filler === 'comment') return this.write(SSE_KEEP_ALIVE);
      if (filler === 'interim') return this.started ? undefined : this.#response.writeProcessing();
      if (!this.started) this.#response.writeHead(200, PADDED_HEADERS);
      this.#response.write('\n');
    }, this.#keepAliveMs);
  }

  /** Takes whole events, so a keep-alive cannot land inside one. */
  write(events: string | Uint8Array): void {
    this.#streaming = true;
    if (this.signal.aborted || this.#response.writableEnded) return;
    if (!this.started) this.#response.writeHead(200, STREAM_HEADERS);
    this.#response.write(events);
    this.#timer?.refresh();
  }

  /** Holds the agent back while the caller is slow. */
  async drained(): Promise<void> {
    if (this.#response.writableNeedDrain) await once(this.#response, 'drain', { signal: this.signal });
  }

  fail({ status, body, asEvent }: Failure, contentType: string): void {
    if (asEvent && this.#refusal === undefined) this.write('');
    this.json(status, encodeJson(body), contentType);
  }

  /** Sends the whole answer. Once a stream has begun that can only be an error, and goes as its last event. */
  json(status: number, json: Uint8Array, contentType: string): void {
    const last = this.started && this.#streaming ? encodeSse(json, 'error') : json;
    clearInterval(this.#timer);
    if (this.#response.writableEnded) return;
    if (!this.started) {
      const headers = { 'content-type': contentType, 'content-length': json.length };
      this.#response.writeHead(this.#refusal ?? status, headers);
    }
    this.#response.end(last);
  }

  end(): void {
    clearInterval(this.#timer);
    this.#response.end();
  }
}
