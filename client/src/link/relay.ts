import { hash } from 'node:crypto';
import type { Socket } from 'node:net';
import { createSecureContext, type SecureContext } from 'node:tls';
import { checkUrl, connectOption, connectThrough, proxyFor, readBody } from '@tacet/runtime/net';
import { TacetError } from '@tacet/shared/errors';
import { KEYS_WAIT_FIELD, Limits, MediaType, mediaTypeOf } from '@tacet/shared/http';
import { Pool } from 'undici';
import type { LinkOptions } from './link.ts';
import { explainError, explainResponse, type OuterFailure } from './outer-errors.ts';

const CONNECT_MS = 5000;
/** Gateways hold a reply for at most 2.5 s. */
const CELL_MS = 10_000;
/** Gateways send something on a run every 10 s. */
export const RUN_SILENCE_MS = 30_000;
const PROBLEM_BYTES = 16 * 1024;
/** Exchanges in flight. Past this the relay is not keeping up, and a cell is dropped rather than queued. */
const MAX_IN_FLIGHT = 1024;

const CELL_HEADERS = ['content-type', MediaType.request];
const RUN_HEADERS = ['content-type', MediaType.chunkedRequest, 'incremental', '?1'];

export interface SignedDirectory {
  readonly signed: string;
  /** How long the relay says that calls under these keys must still wait, if it knows. */
  readonly waitMs: number | undefined;
}

/** HTTP to one relay, through the environment's proxy if it names one. Every request of a kind has the same headers, and nothing is ever retried here. */
export class Relay {
  readonly url: URL;
  readonly secureContext: SecureContext | undefined;
  readonly #pool: Pool;
  readonly #path: string;
  #inFlight = 0;
  /** The last directory, if this relay is one that compares hashes. The hash is ours, so it cannot be made into a name. */
  #known: { signed: string; tag: string } | undefined;

  constructor(url: string, { ca, insecureHttp }: Pick<LinkOptions, 'ca' | 'insecureHttp'>, what = 'The relay URL') {
    this.url = checkUrl(url, what, insecureHttp);
    this.#path = this.url.pathname + this.url.search;
    // One for all connections: making it parses the authorities, which would delay a cell.
    this.secureContext = this.url.protocol === 'https:' ? createSecureContext(ca ? { ca } : {}) : undefined;
    this.#pool = new Pool(this.url.origin, {
      connect: connectOption(this.url, { timeout: CONNECT_MS, secureContext: this.secureContext }),
      keepAliveTimeout: 30_000,
      headersTimeout: CELL_MS,
      bodyTimeout: CELL_MS,
    });
  }

  /** Posts one cell, and calls back once with the encapsulated reply or the fault. */
  cell(body: Uint8Array, done: (reply: Uint8Array | TacetError) => void): void {
    if (this.#inFlight >= MAX_IN_FLIGHT) {
      done(new TacetError('OVERLOADED', `The relay ${this.url} is not keeping up.`));
      return;
    }
    this.#inFlight++;
    const finish = (reply: Uint8Array | TacetError): void => {
      this.#inFlight--;
      done(reply);
    };
    const parts: Buffer[] = [];
    let length = 0;
    let head: Omit<OuterFailure, 'body'> = { status: 0, headers: {} };
    const explain = (): TacetError => explainResponse(this.url.href, { ...head, body: Buffer.concat(parts) });
    const sealed = (): boolean =>
      head.status === 200 && mediaTypeOf(head.headers['content-type']) === MediaType.response;
    this.#pool.dispatch(
      { path: this.#path, method: 'POST', headers: CELL_HEADERS, body },
      {
        onRequestStart: () => {},
        onResponseStart: (_, status, headers) => {
          head = { status, headers };
        },
        onResponseData: (controller, part) => {
          length += part.length;
          if (length <= Limits.cellBytes) parts.push(part);
          else controller.abort(sealed() ? new TacetError('TOO_LARGE', 'It is longer than any cell.') : explain());
        },
        onResponseEnd: () => finish(sealed() ? Buffer.concat(parts, length) : explain()),
        onResponseError: (_, error) => finish(explainError(this.url.href, error)),
      },
    );
  }

  /** Posts one chunked request, and yields the bytes of its response. */
  async *run(body: Uint8Array, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const timeouts = { headersTimeout: RUN_SILENCE_MS, bodyTimeout: RUN_SILENCE_MS };
    const response = await this.#pool.request({
      path: this.#path,
      method: 'POST',
      headers: RUN_HEADERS,
      body,
      signal,
      ...timeouts,
    });
    const { statusCode: status, headers } = response;
    if (status === 200 && mediaTypeOf(headers['content-type']) === MediaType.chunkedResponse)
      return yield* response.body;
    const problem = await readBody(response.body, PROBLEM_BYTES).catch(() => Buffer.alloc(0));
    const fault = explainResponse(this.url.href, { status, headers, body: problem });
    if (status !== 415) throw fault;
    throw TacetError.passOn(fault.code, `${fault.message} If it cannot pass chunked OHTTP on, use --no-runs.`);
  }

  /** The signed directory, unchecked. A static copy of it may be served as any type but HTML. */
  async directory(): Promise<SignedDirectory> {
    const known = this.#known;
    try {
      const response = await this.#pool.request({
        path: this.#path,
        method: 'GET',
        headers: ['accept', MediaType.directory, ...(known ? ['if-none-match', known.tag] : [])],
      });
      const { statusCode: status, headers } = response;
      const body = await readBody(response.body, Limits.directoryBytes);
      const wait = String(headers[KEYS_WAIT_FIELD]);
      const waitMs = /^\d{1,9}$/.test(wait) ? Number(wait) : undefined;
      if (status === 304 && known) return { signed: known.signed, waitMs };
      if (status === 200 && mediaTypeOf(headers['content-type']) !== 'text/html') {
        const signed = new TextDecoder().decode(body);
        this.#known = waitMs === undefined ? undefined : { signed, tag: `"${hash('sha256', body, 'base64url')}"` };
        return { signed, waitMs };
      }
      const fault = explainResponse(this.url.href, { status, headers, body });
      if (![403, 405, 501].includes(status)) throw fault;
      throw TacetError.passOn(
        fault.code,
        `${fault.message} If it forwards only POST, supply the directory with --directory.`,
      );
    } catch (error) {
      throw explainError(this.url.href, error);
    }
  }

  /** A connection through the proxy, for a WebSocket. Nothing if there is no proxy. */
  async proxied(): Promise<Socket | undefined> {
    const proxy = proxyFor(this.url);
    return proxy && connectThrough(proxy, this.url, this.secureContext);
  }

  destroy(): Promise<void> {
    return this.#pool.destroy();
  }
}
