/** The endpoint's side of its link to the gateway (specs/mls.md §8). */
import { hash, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Budget } from '@tacet/runtime/limits';
import type { Logger } from '@tacet/runtime/log';
import { readBody } from '@tacet/runtime/net';
import { utf8 } from '@tacet/shared/bytes';
import { NO_BYTES } from '@tacet/shared/call';
import { ENDPOINT_PATH, INNER_AGENT, MAX_SEALED_BYTES, SEALED_OPERATIONS, UPLOAD_FIELD } from '@tacet/shared/endpoint';
import { TacetError } from '@tacet/shared/errors';
import { MediaType } from '@tacet/shared/http';
import { joinInSteps } from '@tacet/shared/steps';
import type { Reply, Reserve } from '../service.ts';
import { type SealedCallParts, SealedCalls } from './calls.ts';

const BUDGET_BYTES = 512 * 1024 * 1024;
/** While a request is opened: as it came, encoded for its id, decrypted, and framed for its signature. */
const SEALED_COPIES = 5;
const MAX_OPEN = 20_000;

const STATUS: Readonly<Record<string, number>> = {
  FOREIGN_REQUEST: 401,
  NOT_FOUND: 404,
  TOO_LARGE: 413,
  INTERNAL: 500,
  OVERLOADED: 503,
  STORE_UNAVAILABLE: 503,
};

/** Express's and Connect's form. Without `next` it is a listener for `node:http`. */
export type Middleware = (request: IncomingMessage, response: ServerResponse, next?: () => void) => void;

interface RouteContext {
  readonly request: IncomingMessage;
  readonly signal: AbortSignal;
  readonly reserve: Reserve;
  /** Holds this much until the exchange ends, besides what `reserve` is asked for. */
  keep(bytes: number): Promise<void>;
}

export class EndpointRoutes {
  readonly #parts: SealedCallParts;
  readonly #calls: SealedCalls;
  readonly #logger: Logger;
  readonly #budget = new Budget(BUDGET_BYTES);
  readonly #open = new Set<ServerResponse>();
  #secret: Buffer | undefined;
  #closed = false;

  constructor(parts: SealedCallParts, gatewaySecret: string | undefined) {
    this.#parts = parts;
    this.#calls = new SealedCalls(parts);
    this.#logger = parts.logger;
    this.require(gatewaySecret);
  }

  /** Sets the bearer secret that every request must show, if any. */
  require(secret: string | undefined): void {
    this.#secret = secret === undefined ? undefined : hash('sha256', `Bearer ${secret}`, 'buffer');
  }

  /** Whether a call is under way that a stop would break. A mailbox is read for ever, and loses nothing. */
  get busy(): boolean {
    return [...this.#open].some(({ req }) => !req.url?.endsWith('/ReadMailbox'));
  }

  readonly middleware: Middleware = (request, response, next) => {
    if (next && !request.url?.startsWith(`${ENDPOINT_PATH}/`)) next();
    else void this.#serve(request, response);
  };

  close(): void {
    this.#closed = true;
    for (const response of this.#open) response.destroy();
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const stop = new AbortController();
    const { signal } = stop;
    let kept = 0;
    const reserve: Reserve = (bytes, expected = bytes) =>
      new Promise((resolve, reject) => {
        const done = (granted: boolean): void =>
          granted
            ? resolve()
            : reject(new TacetError('ABORTED', 'The call was given up before the agent had finished.'));
        if (signal.aborted) done(false);
        else this.#budget.grow(response, { bytes: kept + bytes, expected, done });
      });
    const keep = async (bytes: number): Promise<void> => {
      await reserve(bytes);
      kept += bytes;
    };
    this.#open.add(response);
    response.once('close', () => {
      stop.abort();
      this.#open.delete(response);
      this.#budget.stopWaiting(response);
      this.#budget.hold(response, 0);
    });

    try {
      const { status, body } = await this.#route({ request, signal, reserve, keep });
      // `x-accel-buffering` keeps nginx from holding a stream's records back.
      const headers = {
        'content-type': 'application/octet-stream',
        'cache-control': 'no-store',
        'x-accel-buffering': 'no',
      };
      response.writeHead(status, headers);
      if (body instanceof Uint8Array) return void response.end(body);
      for await (const bytes of body) {
        if (!response.write(bytes)) await once(response, 'drain', { signal });
        signal.throwIfAborted();
        // What was reserved for an event is free once the event has left.
        if (bytes.length < 16 * 1024 && !this.#budget.waits(response)) this.#budget.hold(response, kept);
      }
      response.end();
    } catch (error) {
      if (response.headersSent || signal.aborted) return void response.destroy();
      if (!(error instanceof TacetError)) this.#logger.error({ kind: (error as Error)?.name }, 'A request failed.');
      const { code, message } =
        error instanceof TacetError ? error : new TacetError('INTERNAL', 'The endpoint failed.');
      const status = STATUS[code] ?? 400;
      response.writeHead(status, { 'content-type': MediaType.problem });
      response.end(JSON.stringify({ status, title: code, detail: message }));
    }
  }

  async #route({ request, signal, reserve, keep }: RouteContext): Promise<Reply> {
    const { signer, groups, service } = this.#parts;
    const { method = '', url = '', headers } = request;
    if (this.#secret && !timingSafeEqual(this.#secret, hash('sha256', headers.authorization ?? '', 'buffer'))) {
      throw new TacetError(
        'FOREIGN_REQUEST',
        "The endpoint wants its gateway's secret. Set secretFile for it at the gateway.",
      );
    }
    if (this.#closed || this.#open.size > MAX_OPEN) {
      throw new TacetError('OVERLOADED', 'The endpoint is stopping, or has too many calls open.');
    }
    const [path = '', query = ''] = url.split('?', 2);
    const is = (wanted: string, name: string): boolean => method === wanted && path === `${ENDPOINT_PATH}/${name}`;
    const ok = (body: Uint8Array): Reply => ({ status: 200, headers: [], body });

    if (is('GET', 'key')) return ok(utf8(signer.publicKey));
    if (is('POST', 'key-package')) {
      return ok(
        await groups.offer(Math.min(MAX_SEALED_BYTES, count(new URLSearchParams(query).get('bytes'))), Date.now()),
      );
    }
    if (is('GET', 'agents')) {
      const opening = {
        minute: 0,
        operation: 'ListAgents',
        agent: INNER_AGENT,
        credential: NO_BYTES,
        length: 0,
      } as const;
      const call = { opening, openedAt: Date.now(), method, path: `/agents?${query}`, headers: [], body: NO_BYTES };
      return service.handlers.ListAgents({ ...call, signal, reserve });
    }
    const operation = SEALED_OPERATIONS.find((name) => is('POST', `calls/${name}`));
    if (!operation)
      throw new TacetError('NOT_FOUND', "This is a tacet endpoint. Give its URL to a gateway's --endpoint.");
    const length = headers['content-length'] === undefined ? MAX_SEALED_BYTES : count(headers['content-length']);
    if (length > MAX_SEALED_BYTES) throw new TacetError('TOO_LARGE', 'The request is over the limit of 32 MiB.');
    await keep(SEALED_COPIES * length);
    const body = await readBody(request, length, joinInSteps);
    return this.#calls.serve({ operation, body, uploadedMs: count(headers[UPLOAD_FIELD]), signal, reserve });
  }
}

/** A whole number from 0. Anything else counts as 0. */
const count = (text: unknown): number => (/^\d{1,12}$/.test(String(text)) ? Number(text) : 0);
