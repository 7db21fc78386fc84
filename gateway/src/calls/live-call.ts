import { systemClock } from '@tacet/runtime/threads';
import {
  decodeRequest,
  END_OF_MESSAGE,
  encodeContentPiece,
  encodeResponse,
  encodeResponseHead,
} from '@tacet/shared/bhttp';
import {
  DATA_FRAME_OVERHEAD,
  type Frame,
  GatewayCall,
  type Opening,
  REPLY_WINDOW,
  type ReplyFrame,
} from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Clock } from '@tacet/shared/pacing';
import type { Ask } from './ask.ts';
import type { Handler } from './service.ts';

/** Polls that may wait on one call at a time. Further ones are answered at once. */
const MAX_WAITING = 128;

export interface CallHost {
  /** In Unix milliseconds. The system's, unless the call is simulated. */
  readonly clock?: Clock;
  /** Notes a change in the bytes held. */
  charge(bytes: number): void;
  readonly overBudget: boolean;
  /** What the caller is told of an error. */
  explain(error: unknown): TacetError;
}

/** A call that this node holds: its buffers, the polls waiting on them, and the handler that fills them. */
export class LiveCall {
  readonly opening: Opening;
  touchedAt: number;
  readonly #openedAt: number;
  readonly #buffers: GatewayCall;
  readonly #handle: Handler;
  readonly #host: CallHost;
  readonly #clock: Clock;
  readonly #stop = new AbortController();
  readonly #waiting = new Set<() => void>();
  #charged = 0;
  #ended = false;
  #dropped = false;
  #run = 0;

  constructor(opening: Opening, openedAt: number, handle: Handler, host: CallHost) {
    // The credential is a view of the first frame, which need not stay in memory for hours.
    this.opening = { ...opening, credential: new Uint8Array(opening.credential) };
    this.#openedAt = openedAt;
    this.touchedAt = openedAt;
    this.#buffers = new GatewayCall(opening.length);
    this.#handle = handle;
    this.#host = host;
    this.#clock = host.clock ?? systemClock;
  }

  /** Whether the whole reply has been drawn at least once. */
  get delivered(): boolean {
    return this.#ended && this.#buffers.undrawn === 0;
  }

  /** Until it is, the call cannot have run. */
  get requestComplete(): boolean {
    return this.#buffers.requestComplete;
  }

  /** Takes in a frame, and hands the request over if that completes it. False if the frame must go unanswered. */
  receive(frame: Frame): boolean {
    this.touchedAt = this.#clock.now();
    if (frame.data.length > 0 && this.#host.overBudget && !this.#buffers.requestComplete) {
      this.fail(new TacetError('OVERLOADED', 'The gateway has no room for this request now. Try again shortly.'));
    }
    const kept = this.#buffers.receive(frame);
    const request = this.#buffers.takeRequest();
    if (request) void this.#serve(request);
    this.#changed();
    return kept;
  }

  /** Waits as the ask says, then draws. */
  async answer(frame: Frame, { mode, capacity, until }: Ask): Promise<ReplyFrame | undefined> {
    const buffers = this.#buffers;
    const stalled = !buffers.requestComplete && !this.#ended;
    if (mode === 'run' || mode === 'resume') {
      if (mode === 'run' && buffers.claimPoll(frame.poll)) this.#run = frame.poll;
      else if (mode === 'run' || frame.poll === 0) return undefined;
      if (stalled) return undefined;
      const from = frame.gap?.offset ?? 0;
      const superseded = (): boolean => this.#run !== frame.poll || this.#dropped;
      await this.#until(() => superseded() || buffers.canDraw(1, from), until);
      return superseded() ? undefined : buffers.draw(capacity, from);
    }
    if (!buffers.claimPoll(frame.poll)) return buffers.status();
    if (frame.gap) return buffers.draw(capacity, frame.gap.offset, frame.gap.length);
    if (stalled && mode === 'prompt') return buffers.status();
    const wanted = mode === 'prompt' ? 1 : capacity - DATA_FRAME_OVERHEAD;
    await this.#until(() => buffers.canDraw(wanted), until);
    return buffers.draw(capacity);
  }

  /** Ends the call as broken, and stops its handler. */
  fail(error: TacetError): void {
    if (this.#ended) return;
    this.#end(error);
    this.#stop.abort(error);
  }

  /** The caller is done or gone. */
  drop(): void {
    this.#dropped = true;
    if (!this.#ended) this.fail(new TacetError('CALL_ABORTED', 'The call was aborted.'));
    this.#changed();
  }

  async #serve(request: Uint8Array): Promise<void> {
    try {
      const { method, path, headers, content: body } = decodeRequest(request);
      const [opening, openedAt, signal] = [this.opening, this.#openedAt, this.#stop.signal];
      const reply = await this.#handle({ opening, openedAt, method, path, headers, body, signal });
      const head = { status: reply.status, headers: reply.headers };
      if (reply.body instanceof Uint8Array) this.#buffers.write(encodeResponse({ ...head, content: reply.body }));
      else await this.#stream(encodeResponseHead(head), reply.body);
      this.#end();
    } catch (error) {
      if (!this.#ended) this.#end(this.#host.explain(error));
    }
  }

  async #stream(head: Uint8Array, body: AsyncIterable<Uint8Array>): Promise<void> {
    const buffers = this.#buffers;
    const hasRoom = (): boolean => this.#ended || buffers.unacknowledged < (this.#host.overBudget ? 1 : REPLY_WINDOW);
    buffers.write(head);
    this.#changed();
    for await (const piece of body) {
      if (piece.length > 0) buffers.write(encodeContentPiece(piece));
      this.#changed();
      // The node's budget can free up with no event on this call, so the wait looks again now and then.
      while (!hasRoom()) await this.#until(hasRoom, this.#clock.now() + 1000, true);
      if (this.#ended) return;
    }
    buffers.write(END_OF_MESSAGE);
  }

  #end(error?: TacetError): void {
    this.#ended = true;
    this.#buffers.end(error);
    this.#changed();
  }

  #changed(): void {
    const held = this.#dropped ? 0 : this.#buffers.held;
    this.#host.charge(held - this.#charged);
    this.#charged = held;
    for (const check of this.#waiting) check();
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
