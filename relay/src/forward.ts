import type { IncomingMessage, ServerResponse } from 'node:http';
import { Readable } from 'node:stream';
import { Faults, type RelayFault } from '@tacet/runtime/forwarding/answer';
import { Limits, MediaType, mediaTypeOf } from '@tacet/shared/http';
import type { Clients } from './clients.ts';
import type { Deadlines } from './counters.ts';
import type { HostedGateway } from './hosted.ts';
import { HttpAnswer, refuse } from './respond.ts';

/** What every request must pass on its way in, whichever gateway it is for. */
export interface Intake {
  readonly clients: Clients;
  /** Bodies that are still arriving and must be whole within `readTimeoutMs`. */
  readonly arriving: Deadlines;
  readTimeoutMs: number;
}

/** Passes a POST to its gateway. This is the cell path: no framework, no promise and no timer. */
export function forward(
  request: IncomingMessage,
  response: ServerResponse,
  hosted: HostedGateway,
  intake: Intake,
): void {
  const { 'content-type': contentType, 'content-length': declared } = request.headers;
  const type = contentType === MediaType.request ? contentType : mediaTypeOf(contentType);
  const chunked = type === MediaType.chunkedRequest;
  const length = declared === undefined ? undefined : Number(declared);

  let fault: RelayFault | undefined;
  if (!intake.clients.admitRequest(request)) fault = Faults.clientRate;
  else if (!chunked && type !== MediaType.request) fault = Faults.mediaType;
  else fault = hosted.refusal(chunked, length);

  if (fault) turnAway(request, response, hosted, intake, fault);
  else if (!chunked && length !== undefined && length <= Limits.cellBytes) {
    forwardCell(request, response, hosted, intake, length);
  } else forwardStream(request, response, hosted, intake, { chunked, length });
}

/** A cell is read whole first, so that a slow sender holds no place at the gateway and shows it no timing. */
function forwardCell(
  request: IncomingMessage,
  response: ServerResponse,
  hosted: HostedGateway,
  intake: Intake,
  length: number,
): void {
  let cell: Buffer | undefined;
  let received = 0;
  const expire = (): void => {
    request.off('data', receive);
    hosted.noteFault(Faults.slowSender);
    response.shouldKeepAlive = false;
    refuse(response, Faults.slowSender);
  };
  const receive = (chunk: Buffer): void => {
    if (chunk.length === length) cell = chunk;
    else {
      cell ??= Buffer.allocUnsafe(length);
      chunk.copy(cell, received);
    }
    received += chunk.length;
    if (received !== length) return;
    intake.arriving.delete(expire);
    if (hosted.admitCell()) {
      hosted.sendCell(cell, new HttpAnswer(response, hosted, () => hosted.usage.cellsInFlight--));
    } else turnAway(request, response, hosted, intake, Faults.overloaded);
  };
  intake.arriving.add(expire);
  request.on('data', receive);
}

function forwardStream(
  request: IncomingMessage,
  response: ServerResponse,
  hosted: HostedGateway,
  intake: Intake,
  head: { chunked: boolean; length: number | undefined },
): void {
  const release = admitStream(request, hosted, intake);
  if (typeof release !== 'function') {
    turnAway(request, response, hosted, intake, release);
    return;
  }
  const body = new UploadBody(request, hosted, intake.readTimeoutMs, (fault) => exchange.abort(fault));
  const answer = new HttpAnswer(response, hosted, () => {
    release();
    body.destroy();
    discardRest(request, intake);
  });
  const exchange = hosted.sendStream('stream', { ...head, body }, answer);
  request.on('data', (chunk: Buffer) => body.add(chunk));
  // An HTTP/2 request ends even when its stream was reset.
  request.on('end', () => (request.aborted ? exchange.abort(Faults.clientLeft) : body.finish()));
  response.on('close', () => exchange.abort(Faults.clientLeft));
}

/** Takes a stream's place with its gateway and its address. Returns the way to give both back, or the refusal. */
export function admitStream(
  request: IncomingMessage,
  hosted: HostedGateway,
  intake: Intake,
): (() => void) | RelayFault {
  if (!hosted.hasRoomForStream) return Faults.gatewayStreams;
  const release = intake.clients.admitStream(request);
  if (!release) return Faults.clientStreams;
  hosted.usage.streams++;
  return () => {
    hosted.usage.streams--;
    release();
  };
}

function turnAway(
  request: IncomingMessage,
  response: ServerResponse,
  hosted: HostedGateway,
  intake: Intake,
  fault: RelayFault,
): void {
  hosted.noteFault(fault);
  refuse(response, fault);
  discardRest(request, intake);
}

/** Reads on for a while: closing on unread bytes resets the connection, and the client would lose the response. */
export function discardRest(request: IncomingMessage, intake: Intake): void {
  if (request.complete || request.destroyed) return;
  const expire = (): void => {
    if (!request.complete) request.destroy();
  };
  intake.arriving.add(expire);
  request.once('close', () => intake.arriving.delete(expire)).resume();
}

interface Sender {
  pause(): unknown;
  resume(): unknown;
}

/**
 * A request body on its way through. It slows the sender to the gateway's pace, and gives up on one that
 * sends too much or falls silent. The gateway sees it end only if `finish` is called.
 */
export class UploadBody extends Readable {
  readonly #sender: Sender;
  readonly #hosted: HostedGateway;
  readonly #refuse: (fault: RelayFault) => void;
  readonly #silence: NodeJS.Timeout;
  #bytes = 0;
  #senderPaused = false;

  constructor(sender: Sender, hosted: HostedGateway, readTimeoutMs: number, refuse: (fault: RelayFault) => void) {
    super({ highWaterMark: 64 * 1024 });
    this.#sender = sender;
    this.#hosted = hosted;
    this.#refuse = refuse;
    this.#silence = setTimeout(() => this.#senderPaused || refuse(Faults.slowSender), readTimeoutMs);
    // undici destroys the body with the exchange's error, which it also reports to the handler.
    this.on('error', () => {});
  }

  add(bytes: Uint8Array): void {
    if (this.destroyed) return;
    this.#bytes += bytes.length;
    if (this.#bytes > this.#hosted.plan.maxBodyBytes) {
      this.#refuse(Faults.tooLarge);
      return;
    }
    this.#hosted.usage.bytesUp += bytes.length;
    this.#silence.refresh();
    if (this.push(bytes)) return;
    this.#senderPaused = true;
    this.#sender.pause();
  }

  finish(): void {
    clearTimeout(this.#silence);
    if (this.#bytes === 0) this.#refuse(Faults.empty);
    else this.push(null);
  }

  override _read(): void {
    if (!this.#senderPaused) return;
    this.#senderPaused = false;
    this.#silence.refresh();
    this.#sender.resume();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#silence);
    this.#sender.resume();
    done(error);
  }
}
