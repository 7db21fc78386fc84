import { TacetError } from '../errors/index.ts';
import { paddedBurst, RUN_BURST, RUN_CAPACITY } from './carriers.ts';
import {
  DATA_FRAME_OVERHEAD,
  type ErrorFrame,
  encodeFrame,
  type Frame,
  NO_BYTES,
  type Opening,
  type Range,
  REPLY_WINDOW,
  type ReplyFrame,
} from './frame.ts';
import { outcomeUnknown, Patience } from './patience.ts';
import { Download, Upload } from './streams.ts';

/** The longest frame that fits each way. */
export interface Capacity {
  readonly up: number;
  readonly down: number;
}

/** What kind of reply a call waits for, which decides how often a pacer polls it. */
export type Expectation = 'reply' | 'stream' | 'mailbox' | 'tunnel';

export interface ClientCallOptions extends Pick<Opening, 'agent' | 'operation' | 'credential'> {
  /** 16 random bytes. */
  readonly id: Uint8Array;
  readonly request: Uint8Array;
  readonly expect?: Expectation | undefined;
  /** For a draw that someone is waiting for: it may also take lane cells that no call wants. */
  readonly urgent?: boolean | undefined;
  /** Lets a request or reply of over `RUN_THRESHOLD` bytes leave the lane for runs, which show that transfer. */
  readonly bulk?: boolean | undefined;
}

/** How far a call's request has come, or after that its reply. */
export interface Transfer {
  readonly direction: 'up' | 'down';
  readonly done: number;
  /** Going down, all that the gateway has written so far, so it grows with a stream. */
  readonly total: number;
  /** Also while it waits for its next run, since the lane's speed then says nothing of it. */
  readonly inRun: boolean;
}

/** Frames on their way in one cell or run. The carrier reports what came back, then that nothing more will. */
export interface Flight {
  readonly frames: readonly Frame[];
  deliver(reply: ReplyFrame, now: number): void;
  /** `cause` is why the exchange failed, if that is known. */
  end(now: number, cause?: TacetError): void;
}

/** What a flight carried, kept until it ends so that whatever it lost can be sent or fetched again. */
interface Pending {
  readonly sentAt: number;
  readonly run: boolean;
  readonly ack: number;
  /** The lowest reply offset that this poll can bring, unless it names a gap. */
  readonly lowestOffset: number;
  readonly gap: Range | undefined;
  readonly slice: Range;
  readonly opens: boolean;
  readonly aborts: boolean;
  /** Whether the gateway had already confirmed the call. */
  readonly afterOpened: boolean;
  answered: boolean;
}

/** Ten seconds of a lane or so, and far above ordinary messages, whose sizes would tell workflows apart. */
export const RUN_THRESHOLD = 64 * 1024;
/** The pause after a run that brought nothing, so that a dead relay is not hammered. */
const RUN_PAUSE_MS = 250;
/** A call's refused runs shrink to this many chunks. After that the pause grows to this, and cells carry the call meanwhile. */
const AFTER_REFUSALS = { chunks: 16, pauseMs: 30_000 };
const CLOSE_ATTEMPTS = 3;
/**
 * In cells, bytes are acknowledged only this long after the cell that fetched them was sent. Acknowledging on
 * arrival would let the gateway measure this client's round trip, and join its calls by it.
 */
const ACK_LAG_MS = 1000;
/** An opening that is older than this may be refused for its age, by a gateway that no longer remembers the call. */
const OPENING_MS = 4 * 60_000;

/** The client's end of one call. It makes frames when a pacer asks, and has no I/O and no clock of its own. */
export class ClientCall {
  readonly expect: Expectation;
  readonly urgent: boolean;
  /** Called when there is something new to read, or the call has an outcome. */
  onProgress: () => void = () => {};
  /** When bytes last moved either way. */
  activeAt = Number.NEGATIVE_INFINITY;
  /** Whether the gateway last said that it had more bytes waiting. */
  backlog = false;

  readonly #target: Pick<ClientCallOptions, 'id' | 'agent' | 'operation' | 'credential'>;
  readonly #bulk: boolean;
  #running = false;
  #runFailedAt = Number.NEGATIVE_INFINITY;
  #runPauseMs = RUN_PAUSE_MS;
  #runChunks: number = RUN_BURST.up;
  /** How much of the reply the gateway is known to have written, and how much of that is to come in runs. */
  #written = 0;
  #runsUntil = 0;
  #request: Uint8Array;
  readonly #up: Upload;
  readonly #down = new Download();
  readonly #pending = new Set<Pending>();
  #opening: Opening | undefined;
  #openings = 0;
  #opened = false;
  #polls = 0;
  /** How far each recent reply reached, and when its cell was sent. */
  #fetched: { sentAt: number; reach: number }[] = [];
  #ackable = 0;
  #ackSent = 0;
  #ackHeard = 0;
  #slowestReplyMs = 0;
  readonly #patience = new Patience();
  #firstSentAt = Number.POSITIVE_INFINITY;
  #deferred = false;
  #closeAttempts = CLOSE_ATTEMPTS;
  #aborted = false;

  constructor({ request, expect, urgent = false, bulk = false, ...target }: ClientCallOptions) {
    this.#bulk = bulk;
    this.urgent = urgent;
    this.#target = target;
    this.#request = request;
    this.expect = expect ?? 'reply';
    this.#up = new Upload(request.length);
  }

  /** The reply bytes that have come into order. Reading them is what lets the gateway send more. */
  read(): Uint8Array[] {
    return this.#down.read();
  }

  /** Set once the reply is whole or broken. What `read` still has comes before it. */
  get outcome(): { readonly error: TacetError | undefined } | undefined {
    return this.#down.outcome;
  }

  abort(error: TacetError): void {
    if (this.outcome) return;
    this.#aborted = true;
    this.#down.endAt(0, error);
    this.onProgress();
  }

  /** Whether it is a draw, the only kind of call that names an account. */
  get named(): boolean {
    return this.#target.operation === 'IssueTokens';
  }

  get started(): boolean {
    return this.#openings > 0;
  }

  get unsent(): number {
    return this.#up.unsent;
  }

  get transfer(): Transfer {
    const [up, inRun] = [this.#up, this.#running || this.#leavesLane];
    if (!up.complete) return { direction: 'up', done: up.confirmed, total: up.length, inRun };
    return { direction: 'down', done: this.#down.contiguous, total: this.#written, inRun };
  }

  /** Whether what is left of the current transfer is for runs to carry. */
  get #leavesLane(): boolean {
    if (!this.#bulk) return false;
    return this.#up.complete ? this.#runsUntil > this.#down.contiguous : this.#up.length > RUN_THRESHOLD;
  }

  /** Whether the gateway has sent so much in a tunnel that it should hear what was read, or can send no more until then. */
  get #owesAck(): boolean {
    const { consumed, horizon } = this.#down;
    if (this.expect !== 'tunnel') return false;
    if (consumed - this.#ackSent >= REPLY_WINDOW / 8) return true;
    return consumed > this.#ackHeard && horizon >= this.#ackHeard + REPLY_WINDOW;
  }

  /** What the next frame would be for. A finished call is closed, so that the gateway can drop its buffer. */
  get need(): 'send' | 'poll' | 'close' | 'wait' | 'done' {
    if (!this.outcome) {
      if (this.#running) return this.#owesAck ? 'poll' : 'wait';
      if (this.#up.unsent > 0) return 'send';
      return this.#down.open || this.#down.contiguous < this.#down.horizon ? 'poll' : 'wait';
    }
    if (!this.started) return 'done';
    for (const pending of this.#pending) if (pending.aborts) return 'wait';
    if (this.#closeAttempts === 0) return 'done';
    return this.#aborted ? 'send' : 'close';
  }

  /** Gives up on cells that are overdue. A reply that comes after all still counts. */
  expire(now: number): void {
    const overdueMs = this.#slowestReplyMs ? Math.max(500, 2 * this.#slowestReplyMs) : 2000;
    for (const pending of this.#pending) {
      if (!pending.run && now - pending.sentAt > overdueMs) this.#end(pending, now);
    }
  }

  /** The frame for one cell. Beside a run it only acknowledges. */
  cell(capacity: Capacity, now: number): Flight {
    const polls = !this.#running && !this.outcome;
    const gap = polls && this.#opened ? this.#gap(capacity.down - DATA_FRAME_OVERHEAD) : undefined;
    const header = this.#header(now, polls ? ++this.#polls : 0, gap, false);
    return this.#launch([polls ? this.#fill(header, capacity.up) : header], false, now);
  }

  /** Whether a run should start now. A call opens in the lane, so nothing large is sent before it is admitted. */
  wantsRun(now: number): boolean {
    if (!this.#opened || this.#deferred || this.#running || this.outcome) return false;
    if (Math.abs(now - this.#runFailedAt) < this.#runPauseMs) return false;
    if (this.expect === 'tunnel') return this.#up.complete;
    if (!this.#leavesLane) return false;
    if (!this.#up.complete) return this.#up.unsent > 0;
    return this.#fetchable >= Math.min(this.#runsUntil - this.#down.contiguous, RUN_THRESHOLD);
  }

  /**
   * The frames for one run, which carries one transfer and ends: the rest of the request, or the reply bytes that wait.
   * So it does not show when the agent answers, or what follows. Only a tunnel, and a probe's run, last to the reply's end.
   */
  run(now: number): Flight {
    const lasts = !this.#opened || this.expect === 'tunnel';
    const fetches = lasts || this.#up.complete;
    const poll = fetches ? ++this.#polls : 0;
    const range = fetches ? { offset: this.#down.contiguous, length: lasts ? 0 : this.#fetchable } : undefined;
    const frames: Frame[] = [];
    this.#up.rewind();
    this.#running = true;
    do frames.push(this.#fill(this.#header(now, poll, range, true), RUN_CAPACITY));
    while (this.#up.unsent > 0 && frames.length < this.#runChunks);
    return this.#launch(frames, true, now);
  }

  /** What a run could bring without waiting, for the agent or for an acknowledgement. */
  get #fetchable(): number {
    return Math.min(this.#runsUntil, this.#down.consumed + REPLY_WINDOW) - this.#down.contiguous;
  }

  #header(now: number, poll: number, gap: Range | undefined, inRun: boolean): Frame {
    const { id, ...target } = this.#target;
    const abort = this.outcome !== undefined;
    const offset = (poll > 0 || inRun) && this.#up.unsent > 0 ? this.#up.nextOffset : 0;
    const opens = poll > 0 && !this.#opened && this.#up.unsent > 0 && offset === 0;
    const opening = opens
      ? (this.#opening ?? { ...target, minute: Math.floor(now / 60_000), length: this.#up.length })
      : undefined;
    return { callId: id, poll, ack: this.#ack(now, inRun), gap, opening, abort, offset, data: NO_BYTES };
  }

  #ack(now: number, inRun: boolean): number {
    this.#fetched = this.#fetched.filter(({ sentAt, reach }) => {
      if (!inRun && Math.abs(now - sentAt) < ACK_LAG_MS) return true;
      this.#ackable = Math.max(this.#ackable, reach);
      return false;
    });
    return Math.min(this.#down.consumed, this.#ackable);
  }

  #room(header: Frame, capacity: number): number {
    return capacity - encodeFrame(header).length;
  }

  #fill(header: Frame, capacity: number): Frame {
    if (this.#up.unsent === 0) return header;
    const { offset, length } = this.#up.take(this.#room(header, capacity));
    return { ...header, data: this.#request.subarray(offset, offset + length) };
  }

  /** The next lost reply bytes to ask for again. Bytes that a poll in flight could still bring do not count as lost. */
  #gap(room: number): Range | undefined {
    let limit = Number.POSITIVE_INFINITY;
    const asked: Range[] = [];
    for (const { gap, lowestOffset } of this.#pending) {
      if (gap) asked.push(gap);
      else limit = Math.min(limit, lowestOffset);
    }
    asked.sort((a, b) => a.offset - b.offset);
    return this.#down.gap(limit, asked, room);
  }

  #launch(frames: readonly Frame[], run: boolean, now: number): Flight {
    const first = frames[0] as Frame;
    const pending: Pending = {
      sentAt: now,
      run,
      ack: first.ack,
      lowestOffset: first.poll > 0 ? this.#down.horizon : Number.POSITIVE_INFINITY,
      gap: first.gap,
      slice: { offset: first.offset, length: frames.reduce((sum, frame) => sum + frame.data.length, 0) },
      opens: first.opening !== undefined,
      aborts: first.abort,
      afterOpened: this.#opened,
      answered: false,
    };
    this.#pending.add(pending);
    this.#ackSent = first.ack;
    // The minute is that of the first copy to leave, however long the call was held back before.
    this.#opening ??= first.opening;
    if (pending.opens && this.#openings++ === 0) this.#firstSentAt = now;
    if (pending.aborts) this.#closeAttempts--;
    if (pending.slice.length > 0) this.activeAt = now;
    return {
      frames,
      deliver: (reply, at) => this.#deliver(pending, reply, at),
      end: (at, cause) => {
        if (run) this.#running = false;
        if (run && pending.answered) this.#runPauseMs = RUN_PAUSE_MS;
        else if (run && cause?.code === 'RELAY_REFUSED') this.#runRefused(paddedBurst(frames.length));
        if (run && (cause || !pending.answered)) this.#runFailedAt = at;
        if (!pending.answered && cause?.code !== 'STALE_KEY') this.#patience.ended(cause);
        this.#end(pending, at, cause);
      },
    };
  }

  /** A hop may cap a request's size, as nginx does at 1 MB unless told otherwise, so the same run would be refused for ever. */
  #runRefused(chunks: number): void {
    if (chunks > AFTER_REFUSALS.chunks) this.#runChunks = chunks / 2;
    else this.#runPauseMs = Math.min(2 * this.#runPauseMs, AFTER_REFUSALS.pauseMs);
  }

  #deliver(pending: Pending, reply: ReplyFrame, now: number): void {
    if (!pending.run) this.#slowestReplyMs = Math.max(this.#slowestReplyMs, now - pending.sentAt, 1);
    // An abort that overtook the first frame has ended nothing.
    if (pending.aborts && (reply.kind !== 'retry' || this.#opened)) this.#closeAttempts = 0;
    if (this.outcome) return;
    if (reply.kind === 'retry' && reply.cause) {
      this.#deferred = true;
      this.#patience.deferred(reply.cause, this.#opened);
      return;
    }
    if (reply.kind === 'retry' && !pending.afterOpened) return;
    pending.answered = true;
    this.#deferred = false;
    this.#patience.answered();
    if (reply.kind === 'data') {
      this.#opened = true;
      this.#ackHeard = Math.max(this.#ackHeard, pending.ack);
      this.#up.confirm(reply.received);
      if (this.#up.complete) this.#request = NO_BYTES;
      this.#down.accept(reply);
      this.backlog = reply.more;
      const waiting = Math.max(0, reply.received - this.#up.length);
      this.#written = Math.max(this.#written, reply.offset + reply.data.length + waiting);
      if (waiting > RUN_THRESHOLD) this.#runsUntil = this.#written;
      if (reply.data.length > 0) {
        this.activeAt = now;
        this.#fetched.push({ sentAt: pending.sentAt, reach: reply.offset + reply.data.length });
      }
    } else if (reply.kind === 'error') {
      // Bytes come before this error, so the call is open even if every reply that said so was lost.
      if (reply.offset > 0) this.#opened = true;
      this.#down.endAt(reply.offset, this.#errorOf(reply, now));
      if (!this.#opened && pending.opens && this.#openings === 1) this.#closeAttempts = 0;
    } else {
      this.#down.endAt(0, outcomeUnknown('The gateway no longer knows this call.'));
    }
    this.onProgress();
  }

  #errorOf({ code, message }: ErrorFrame, now: number): TacetError {
    const late = code === 'CLOCK_SKEW' && now - this.#firstSentAt > OPENING_MS;
    return late ? outcomeUnknown('The call took too long to reach the gateway.') : TacetError.passOn(code, message);
  }

  #end(pending: Pending, now: number, cause?: TacetError): void {
    const first = this.#pending.delete(pending);
    // An answered run may still have lost its later frames, so whatever the gateway has not confirmed is sent again.
    if (first && (pending.run || !pending.answered)) this.#up.lose(pending.slice);
    // No cell gets through while keys are replaced. That wait has its own limit, so it does not use up the patience.
    if (pending.answered || this.outcome || cause?.code === 'STALE_KEY') return;
    const error = first && this.#patience.failed(pending, now, this.#opened);
    if (error) this.abort(error);
  }
}
