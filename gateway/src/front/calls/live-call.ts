import { systemClock } from '@tacet/runtime/clock';
import { acceptsGzip, isGzipped } from '@tacet/runtime/gzip';
import { type Budget, SMALL_BYTES } from '@tacet/runtime/limits';
import {
  decodeRequest,
  END_OF_MESSAGE,
  encodeContentPiece,
  encodeResponseHead,
  encodeResponseParts,
} from '@tacet/shared/bhttp';
import {
  A2A_METHODS,
  DATA_FRAME_OVERHEAD,
  type Frame,
  GatewayCall,
  MAY_HAVE_RUN,
  NO_BYTES,
  type Opening,
  outcomeUnknown,
  REPLY_WINDOW,
  REQUEST_COPIES,
  type ReplyFrame,
} from '@tacet/shared/call';
import { hasCode, TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { Clock } from '@tacet/shared/pacing';
import { joinInSteps } from '@tacet/shared/steps';
import { compressReply, inflateRequest, withEvents } from '../../coding.ts';
import type { Handler } from '../../service.ts';
import type { Fetch, Poll } from '../edge/protocol.ts';

/** Polls that may wait on one call at a time. Further ones are answered at once. */
const MAX_WAITING = 128;
/** A handler's faults that may have struck before its work was done, or after. */
const DOUBTFUL = ['STORE_UNAVAILABLE', 'INTERNAL'] as const;

/** How far a stream may be ahead of its reader before it is compressed. The window alone could hide gigabytes. */
const INFLATED_WINDOW = 4 * REPLY_WINDOW;

const NO_ROOM: ReplyFrame = {
  kind: 'retry',
  cause: { code: 'OVERLOADED', message: 'The gateway has no room for a request this large now.' },
};

export interface CallHost {
  /** In Unix milliseconds. The system's, unless the call is simulated. */
  readonly clock?: Clock;
  readonly budget: Budget<LiveCall>;
  /** Told when this call's bytes have filled the budget. */
  onFull?(): void;
  /** What the caller is told of an error. */
  explain(error: unknown): TacetError;
}

/** A call that this node holds: its buffers, the polls waiting on them, and the handler that fills them. */
export class LiveCall {
  readonly opening: Opening;
  /** When a frame last came. */
  touchedAt: number;
  /** When a byte last came from the caller or the agent, or the caller acknowledged one. */
  movedAt: number;
  /** When a slice of the request last found no room. */
  deferredAt = Number.NEGATIVE_INFINITY;
  readonly #openedAt: number;
  readonly #buffers: GatewayCall;
  readonly #handle: Handler;
  readonly #host: CallHost;
  readonly #clock: Clock;
  readonly #stop = new AbortController();
  readonly #waiting = new Set<() => void>();
  /** Bytes of the answer that are in memory and not yet in the buffers: one piece being read, and pieces collected. */
  #reading = 0;
  #collected = 0;
  /** What a compressed request holds once inflated, until the call ends. */
  #inflated = 0;
  #knownLength = false;
  #ended = false;
  #dropped = false;
  #stream = 0;

  constructor(opening: Opening, openedAt: number, handle: Handler, host: CallHost) {
    // The credential is a view of the first frame, which need not stay in memory for hours.
    this.opening = { ...opening, credential: new Uint8Array(opening.credential) };
    this.#openedAt = openedAt;
    this.touchedAt = openedAt;
    this.movedAt = openedAt;
    this.#buffers = new GatewayCall(opening.length);
    this.#handle = handle;
    this.#host = host;
    this.#clock = host.clock ?? systemClock;
  }

  /** Whether the whole reply has been fetched at least once. */
  get delivered(): boolean {
    return this.#ended && this.#buffers.unfetched === 0;
  }

  /** Until it is, the call cannot have run. */
  get requestComplete(): boolean {
    return this.#buffers.requestComplete;
  }

  /** Whether it holds a message that is half sent or half read, for a reason other than a wait for room. */
  get holdsUp(): boolean {
    if (!this.requestComplete) return this.deferredAt < this.movedAt;
    return this.#buffers.unacknowledged > 0 || (this.#reading > 0 && !this.#host.budget.waits(this));
  }

  /** Takes in a frame and answers it. Nothing, if its slice could not be kept. */
  async answer(frame: Frame, poll: Poll): Promise<ReplyFrame | undefined> {
    this.touchedAt = this.#clock.now();
    if (!this.#roomFor(frame.data.length)) return NO_ROOM;
    return this.#receive(frame) ? this.#reply(frame, poll) : undefined;
  }

  /** The next part of a streamed reply. Nothing, while the request is not whole or once a later stream has taken over. */
  async fetch({ stream, first, offset, ack, capacity, until }: Fetch): Promise<ReplyFrame | undefined> {
    const buffers = this.#buffers;
    this.touchedAt = this.#clock.now();
    this.#receive({ ack, offset: 0, data: NO_BYTES });
    if (first ? !buffers.acceptPoll(stream) : stream === 0) return undefined;
    if (first) this.#stream = stream;
    if (this.#uploading) return undefined;
    const superseded = (): boolean => this.#stream !== stream || this.#dropped;
    await this.#until(() => superseded() || buffers.canFetch(1, offset), until);
    return superseded() ? undefined : buffers.fetch(capacity, offset);
  }

  /**
   * Takes in a request that came whole, or ends the call if there is no room for it.
   * With `knownLength` a streamed reply is collected, and goes out as one known-length message (RFC 9292 §3.1).
   */
  receiveWhole(request: Uint8Array, knownLength: boolean): void {
    this.#knownLength = knownLength;
    if (this.#roomFor(request.length)) this.#receive({ ack: 0, offset: 0, data: request });
    else this.fail(new TacetError('OVERLOADED', 'The gateway has no room for a request this large now. Try again.'));
  }

  /** Ends the call as broken, and stops its handler. */
  fail(error: TacetError): void {
    if (this.#ended) return;
    this.#end(error);
    this.#stop.abort(error);
  }

  /** The caller is done or gone. `error` is for any poll that still waits. */
  drop(error: TacetError): void {
    this.#dropped = true;
    this.fail(error);
    this.#changed();
  }

  get #uploading(): boolean {
    return !this.requestComplete && !this.#ended;
  }

  get #held(): number {
    return this.#dropped ? 0 : this.#buffers.held + this.#inflated + this.#reading + this.#collected;
  }

  /** An upload is judged by its declared length, so that a large one waits before it holds anything. */
  #roomFor(slice: number): boolean {
    if (slice === 0 || this.#ended || this.requestComplete) return true;
    const bytes = this.#held + REQUEST_COPIES * slice;
    if (this.#host.budget.tryGrow(this, bytes, REQUEST_COPIES * this.opening.length)) return true;
    this.deferredAt = this.#clock.now();
    return false;
  }

  #receive(frame: Pick<Frame, 'ack' | 'offset' | 'data'>): boolean {
    const before = this.#buffers.moved;
    try {
      const kept = this.#buffers.receive(frame);
      if (this.#buffers.moved > before) this.movedAt = this.#clock.now();
      const request = this.#buffers.takeRequest();
      if (request) void this.#serve(request);
      return kept;
    } finally {
      this.#changed();
    }
  }

  /** Waits for the reply's bytes for as long as the poll allows, and fetches those that are there. */
  async #reply(frame: Frame, { mode, capacity, until }: Poll): Promise<ReplyFrame | undefined> {
    const buffers = this.#buffers;
    if (mode === 'store' || !buffers.acceptPoll(frame.poll)) return buffers.status();
    if (frame.gap) return buffers.fetch(capacity, frame.gap.offset, frame.gap.length);
    await this.#until(() => buffers.canFetch(capacity - DATA_FRAME_OVERHEAD), until);
    return buffers.fetch(capacity);
  }

  async #serve(request: Uint8Array): Promise<void> {
    try {
      const { method, path, headers, content } = decodeRequest(request);
      const body = isGzipped(headers) ? await this.#inflate(content) : content;
      const [opening, openedAt, signal] = [this.opening, this.#openedAt, this.#stop.signal];
      const reserve = (bytes: number, expected?: number): Promise<void> => this.#reserve(bytes, expected);
      const plain = await this.#handle({ opening, openedAt, method, path, headers, body, signal, reserve });
      const lead = new StreamLead();
      const reply = acceptsGzip(headers)
        ? await compressReply(withEvents(plain, (events) => lead.count(events)))
        : plain;
      const head = { status: reply.status, headers: reply.headers };
      if (reply.body instanceof Uint8Array) this.#write(...encodeResponseParts(head, reply.body));
      else if (this.#knownLength) this.#write(...encodeResponseParts(head, await this.#collect(reply.body)));
      else await this.#writeStream(encodeResponseHead(head), reply.body, lead);
      this.#end();
    } catch (error) {
      if (this.#ended) return;
      const fault = this.#host.explain(error);
      this.#end(hasCode(fault, ...DOUBTFUL) ? outcomeUnknown(fault) : fault);
    }
  }

  async #inflate(content: Uint8Array): Promise<Uint8Array> {
    if (!A2A_METHODS.some((method) => method === this.opening.operation)) {
      throw new TacetError('MALFORMED', 'Only an A2A request may be compressed.');
    }
    const body = await inflateRequest(content, async (length) => {
      const more = REQUEST_COPIES * Math.max(0, length - content.length);
      await this.#reserve(more);
      this.#stop.signal.throwIfAborted();
      [this.#inflated, this.#reading] = [more, 0];
    });
    this.#stop.signal.throwIfAborted();
    return body;
  }

  #reserve(bytes: number, expected = bytes): Promise<void> {
    return new Promise((resolve, reject) => {
      if (bytes <= this.#reading || this.#ended) return resolve();
      const done = (granted: boolean): void => {
        if (granted) {
          [this.#reading, this.movedAt] = [bytes, this.#clock.now()];
          resolve();
        } else reject(new TacetError('ABORTED', 'The call was given up before the agent had finished.'));
      };
      this.#host.budget.grow(this, { bytes: this.#held - this.#reading + bytes, expected, done });
    });
  }

  async #writeStream(head: Uint8Array, body: AsyncIterable<Uint8Array>, lead: StreamLead): Promise<void> {
    const buffers = this.#buffers;
    const hasRoom = (): boolean =>
      this.#ended ||
      (lead.inflated(buffers.unacknowledged) < INFLATED_WINDOW &&
        (buffers.unacknowledged < SMALL_BYTES ||
          (buffers.unacknowledged < REPLY_WINDOW && this.#host.budget.fits(this, this.#held))));
    this.#write(head);
    for await (const piece of body) {
      const bytes = encodeContentPiece(piece);
      this.#write(bytes);
      lead.wrote(bytes.length);
      // The node's budget can free up with no event on this call, so the wait looks again now and then.
      while (!hasRoom()) await this.#until(hasRoom, this.#clock.now() + 1000, true);
      if (this.#ended) return;
    }
    this.#write(END_OF_MESSAGE);
  }

  async #collect(body: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
    const pieces: Uint8Array[] = [];
    for await (const piece of body) {
      if (this.#collected + piece.length > Limits.replyBytes) {
        const message = `The reply is too long for one message. Use chunked OHTTP. ${MAY_HAVE_RUN}`;
        throw new TacetError('REPLY_TOO_LARGE', message);
      }
      await this.#reserve(piece.length);
      if (this.#ended) break;
      pieces.push(piece);
      this.#collected += piece.length;
      this.#reading = 0;
    }
    return joinInSteps(pieces);
  }

  #write(...parts: Uint8Array[]): void {
    // A caller who had nothing to acknowledge has not been keeping anyone waiting.
    if (this.#buffers.unacknowledged === 0) this.movedAt = this.#clock.now();
    for (const part of parts) this.#buffers.write(part);
    [this.#reading, this.#collected] = [0, 0];
    this.#changed();
  }

  #end(error?: TacetError): void {
    this.#ended = true;
    [this.#inflated, this.#reading, this.#collected] = [0, 0, 0];
    this.#host.budget.stopWaiting(this);
    this.#buffers.end(error);
    this.#changed();
  }

  #changed(): void {
    const { budget } = this.#host;
    budget.hold(this, this.#held);
    for (const check of this.#waiting) check();
    if (budget.full) this.#host.onFull?.();
  }

  #until(ready: () => boolean, until: number, always = false): Promise<void> | undefined {
    if (ready() || until <= this.#clock.now() || (!always && this.#waiting.size >= MAX_WAITING)) return undefined;
    return new Promise((resolve) => {
      const finish = (): void => {
        cancel();
        this.#waiting.delete(check);
        resolve();
      };
      const check = (): void => {
        if (ready()) finish();
      };
      const cancel = this.#clock.at(until, finish);
      this.#waiting.add(check);
    });
  }
}

/** Tells how many bytes of a stream's events lie behind its last compressed bytes, to within a small event or two. */
class StreamLead {
  #taken = 0;
  #written = 0;
  /** The two counts at some earlier events. The first is the latest that the caller has acknowledged. */
  readonly #marks = [{ taken: 0, written: 0 }];

  async *count(events: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    for await (const event of events) {
      this.#taken += event.length;
      yield event;
    }
  }

  wrote(bytes: number): void {
    this.#written += bytes;
    const unmarked = this.#taken - (this.#marks.at(-1)?.taken ?? 0);
    if (unmarked >= SMALL_BYTES) this.#marks.push({ taken: this.#taken, written: this.#written });
  }

  inflated(lastBytes: number): number {
    const at = Math.max(0, this.#written - lastBytes);
    while ((this.#marks[1]?.written ?? Number.POSITIVE_INFINITY) <= at) this.#marks.shift();
    const [from = { taken: 0, written: 0 }, to] = this.#marks;
    // A large event counts in part, since a tunnel's reader leaves its last bytes unacknowledged.
    const part = to ? ((to.taken - from.taken) * (at - from.written)) / (to.written - from.written) : 0;
    return this.#taken - from.taken - part;
  }
}
