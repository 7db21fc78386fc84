import type { IncomingHttpHeaders } from 'node:http';
import type { Readable } from 'node:stream';
import { Limits, MediaType, mediaTypeOf } from '@tacet/shared/http';
import { type Dispatcher, Pool } from 'undici';
import { type ClientAnswer, type Exchange, Faults, gatewayFault, type RelayFault } from './answer.ts';
import { CONNECT_TIMEOUT_MS, connectOptions, credentials } from './connect.ts';
import type { Upstream } from './upstream.ts';

/** The largest unchunked response: an agent's largest answer, with room for its headers and padding. */
export const RESPONSE_BYTES = Limits.replyBytes + 1024 * 1024;

export interface StreamedBody {
  readonly chunked: boolean;
  readonly length: number | undefined;
  readonly body: Readable;
}

/** Posts to one gateway. Each request is built afresh and is never sent twice (RFC 9458 §6.2, §6.5). */
export class Poster {
  // A pool searches its connections for a free one, so streams that idle for hours get their own.
  readonly #cells: Pool;
  readonly #streams: Pool;
  readonly #path: string;
  readonly #plain: Record<string, string>;
  readonly #chunked: Record<string, string>;

  constructor(plan: Upstream) {
    const url = new URL(plan.url);
    const options: Pool.Options = {
      connect: { ...connectOptions(plan), timeout: CONNECT_TIMEOUT_MS },
      headersTimeout: plan.timeoutMs,
      bodyTimeout: plan.timeoutMs,
    };
    this.#cells = new Pool(url.origin, options);
    this.#streams = new Pool(url.origin, options);
    this.#path = url.pathname + url.search;
    this.#plain = { 'content-type': MediaType.request, ...credentials(plan) };
    this.#chunked = { 'content-type': MediaType.chunkedRequest, incremental: '?1', ...credentials(plan) };
  }

  cell(body: Uint8Array, answer: ClientAnswer): void {
    const request = { method: 'POST', path: this.#path, headers: this.#plain, body };
    this.#cells.dispatch(request, new Posted(MediaType.response, answer));
  }

  stream({ chunked, length, body }: StreamedBody, answer: ClientAnswer): Exchange {
    const base = chunked ? this.#chunked : this.#plain;
    const headers = length === undefined ? base : { ...base, 'content-length': String(length) };
    const posted = new Posted(chunked ? MediaType.chunkedResponse : MediaType.response, answer);
    this.#streams.dispatch({ method: 'POST', path: this.#path, headers, body }, posted);
    return posted;
  }

  async close(): Promise<void> {
    await Promise.all([this.#cells.destroy(), this.#streams.destroy()]);
  }
}

/** Passes one response on: its status, its media type and its bytes, and no other field. */
class Posted implements Dispatcher.DispatchHandler, Exchange {
  readonly #expected: string;
  readonly #answer: ClientAnswer;
  #controller: Dispatcher.DispatchController | undefined;
  #room = RESPONSE_BYTES;
  #finished = false;

  constructor(expected: string, answer: ClientAnswer) {
    this.#expected = expected;
    this.#answer = answer;
  }

  resume(): void {
    if (!this.#finished) this.#controller?.resume();
  }

  abort(fault: RelayFault): void {
    if (this.#finished) return;
    this.#stop();
    this.#answer.fail(fault);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller;
    if (this.#finished) this.#stop();
  }

  onResponseStart(_: unknown, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    const type = mediaTypeOf(headers['content-type']);
    if (status === 200 ? type !== this.#expected : !isErrorStatus(status)) {
      this.abort(Faults.badAnswer);
    } else if (status === 200 || type === MediaType.problem) {
      if (status !== 200) this.#room = Limits.cellBytes;
      else if (type === MediaType.chunkedResponse) this.#room = Number.POSITIVE_INFINITY;
      const length = headers['content-length'];
      if (Number(length) > this.#room) this.abort(Faults.answerTooLarge);
      else this.#answer.start(status, type, length);
    } else {
      // A gateway's error page must not be served from the relay's origin.
      this.#finished = true;
      this.#room = Limits.cellBytes;
      this.#answer.whole(status, undefined, new Uint8Array());
    }
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    this.#room -= chunk.length;
    if (this.#room < 0) {
      this.abort(Faults.answerTooLarge);
      this.#stop();
    } else if (!this.#finished && !this.#answer.write(chunk, this)) {
      controller.pause();
    }
  }

  onResponseEnd(): void {
    if (this.#finished) return;
    this.#finished = true;
    this.#answer.end();
  }

  onResponseError(_: unknown, error: Error): void {
    if (this.#finished) return;
    this.#finished = true;
    this.#answer.fail(gatewayFault(error));
  }

  #stop(): void {
    this.#finished = true;
    this.#controller?.abort(new Error('The relay ended the exchange.'));
  }
}

export const isErrorStatus = (status: number): boolean => status >= 400 && status < 600;
