import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { type Json, stringifyJson } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';

const STREAM_HEADERS = { 'content-type': 'text/event-stream', 'cache-control': 'no-cache', 'x-accel-buffering': 'no' };

/** No blank line follows it: that would end an empty event, which some clients try to parse. */
const KEEP_ALIVE = ': keep-alive\n';

/** One answer to a local caller: a JSON document, or a stream that is never silent for long. */
export class Responder {
  /** Aborts when the caller leaves or has its answer. */
  readonly signal: AbortSignal;
  readonly #response: ServerResponse;
  readonly #keepAliveMs: number;
  #timer: NodeJS.Timeout | undefined;
  #refusal: number | undefined;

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

  /** The head waits for the first event or keep-alive, so that a call that fails at once still gets plain JSON. */
  expectStream(): void {
    if (this.signal.aborted) return;
    this.#timer ??= setInterval(() => this.write(KEEP_ALIVE), this.#keepAliveMs);
  }

  /** `text` is whole events, so a keep-alive cannot land inside one. */
  write(text: string): void {
    if (this.signal.aborted || this.#response.writableEnded) return;
    if (!this.started) this.#response.writeHead(200, STREAM_HEADERS);
    this.#response.write(text);
    this.#timer?.refresh();
  }

  /** Holds the agent back while the caller is slow. */
  async drained(): Promise<void> {
    if (this.#response.writableNeedDrain) await once(this.#response, 'drain', { signal: this.signal });
  }

  /** Sends the whole answer. Once a stream has begun that can only be an error, and goes as its last event. */
  json(status: number, body: Json, contentType = 'application/json'): void {
    const text = stringifyJson(body);
    if (this.started) {
      this.write(`event: error\ndata: ${text}\n\n`);
      this.end();
      return;
    }
    clearInterval(this.#timer);
    this.#response
      .writeHead(this.#refusal ?? status, { 'content-type': contentType, 'content-length': Buffer.byteLength(text) })
      .end(text);
  }

  end(status = 200): void {
    clearInterval(this.#timer);
    if (!this.started) this.#response.writeHead(status, this.#timer ? STREAM_HEADERS : {});
    this.#response.end();
  }
}
