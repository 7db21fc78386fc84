import type { IncomingMessage, ServerResponse } from 'node:http';
import {
  type ClientAnswer,
  describeFault,
  type Exchange,
  Faults,
  type RelayFault,
} from '@tacet/runtime/forwarding/answer';
import { Limits, MediaType } from '@tacet/shared/http';
import type { HostedGateway } from './hosted.ts';

/** Longer than a document may take to fetch. */
const UNREAD_MS = 15_000;

/** No request carries credentials, so every origin may read every response. */
export const CORS_FIELDS = { 'access-control-allow-origin': '*', 'access-control-expose-headers': 'proxy-status' };

/** Writes a head with none of the fields that Node adds: a covered client pays for each byte with every cell. */
function writeHead(response: ServerResponse<IncomingMessage>, status: number, fields: Record<string, string>): void {
  response.sendDate = false;
  if (response.shouldKeepAlive && response.req.httpVersion === '1.1') response.removeHeader('connection');
  response.writeHead(status, response.req.headers.origin === undefined ? fields : { ...fields, ...CORS_FIELDS });
}

export function refuse(response: ServerResponse, fault: RelayFault): void {
  if (isGone(response)) return;
  const { headers, body } = describeFault(fault);
  writeHead(response, fault.status, headers);
  finish(response, body);
}

function finish(response: ServerResponse, body?: Uint8Array | string): void {
  if (isGone(response)) return;
  response.end(body);
  cutIfUnread(response);
}

/** An HTTP/2 client can leave any number of finished responses in the relay's memory by keeping its window shut. */
export function cutIfUnread(response: ServerResponse): void {
  if (response.req.httpVersionMajor === 2) response.setTimeout(UNREAD_MS, () => cut(response));
}

/** Node never closes a response that is still queued behind another when their connection ends, so it would keep its place. */
export function closeWithConnection(response: ServerResponse): void {
  if (response.socket || response.req.httpVersionMajor === 2) return;
  const connection = response.req.socket;
  const close = (): void => void response.destroy().emit('close');
  connection.setMaxListeners(0).once('close', close);
  response.once('socket', () => connection.off('close', close));
}

function cut(response: ServerResponse): void {
  // With no error, HTTP/2 would reset the stream with NO_ERROR, which a client may take for an end.
  response.destroy(new Error('The response was cut.'));
  // A pipelined response would otherwise wait for its turn to be cut.
  if (response.req.httpVersionMajor === 1) response.req.socket.destroy();
}

/** HTTP/2's compatibility response has no `destroyed` of its own. */
function isGone(response: ServerResponse): boolean {
  return response.destroyed || (response as { stream?: { destroyed: boolean } }).stream?.destroyed === true;
}

/** Answers a client over HTTP. */
export class HttpAnswer implements ClientAnswer {
  readonly #response: ServerResponse;
  readonly #hosted: HostedGateway;
  readonly #finished: () => void;
  #started = false;
  #sent = 0;

  constructor(response: ServerResponse, hosted: HostedGateway, finished: () => void) {
    this.#response = response;
    this.#hosted = hosted;
    this.#finished = finished;
  }

  whole(status: number, mediaType: string | undefined, body: Uint8Array): void {
    const response = this.#response;
    if (body.length > Limits.cellBytes && !isGone(response)) {
      const { room, plan } = this.#hosted;
      if (!room.take(body.length)) {
        this.fail(Faults.overloaded);
        return;
      }
      const { length } = body;
      response.once('close', () => room.release(length)).setTimeout(plan.timeoutMs, () => cut(response));
    }
    this.start(status, mediaType, String(body.length));
    this.#hosted.usage.bytesDown += body.length;
    finish(response, body);
    this.#finished();
  }

  start(status: number, mediaType: string | undefined, length: string | undefined): void {
    this.#started = true;
    this.#hosted.noteStatus(status);
    if (isGone(this.#response)) return;
    const fields: Record<string, string> = {};
    if (mediaType !== undefined) fields['content-type'] = mediaType;
    if (length !== undefined) fields['content-length'] = length;
    if (mediaType === MediaType.chunkedResponse) fields.incremental = '?1';
    writeHead(this.#response, status, fields);
    if (mediaType === MediaType.chunkedResponse) this.#response.flushHeaders();
  }

  write(bytes: Uint8Array, exchange: Exchange): boolean {
    const response = this.#response;
    this.#sent += bytes.length;
    this.#hosted.usage.bytesDown += bytes.length;
    if (isGone(response)) {
      // A cell's reply is read to its end, so that the gateway does not see its client leave.
      if (this.#sent > Limits.cellBytes) exchange.abort(Faults.clientLeft);
      return true;
    }
    if (response.write(bytes)) return true;
    const settle = (then: () => void) => (): void => {
      clearTimeout(stalled);
      response.off('drain', drained).off('close', left);
      then();
    };
    const drained = settle(() => exchange.resume());
    const left = settle(() => exchange.abort(Faults.clientLeft));
    const stalled = setTimeout(() => cut(response), this.#hosted.plan.timeoutMs);
    response.on('drain', drained).on('close', left);
    return false;
  }

  end(): void {
    finish(this.#response);
    this.#finished();
  }

  fail(fault: RelayFault): void {
    this.#hosted.noteFault(fault);
    if (this.#started) cut(this.#response);
    else refuse(this.#response, fault);
    this.#finished();
  }
}
