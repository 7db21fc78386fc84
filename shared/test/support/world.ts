import { createHash } from 'node:crypto';
import {
  ClientCall,
  cellCapacity,
  decodeFrame,
  decodeReplyFrame,
  type Expectation,
  encodeFrame,
  encodeReplyFrame,
  type Flight,
  type Frame,
  GatewayCall,
  type ReplyFrame,
  RUN_CAPACITY,
} from '../../src/call/index.ts';
import { TacetError } from '../../src/errors/index.ts';
import { type Emission, type Pacer, replyDelay } from '../../src/pacing/index.ts';

export const SHAPE = { up: 1024, down: 2048, tickMs: 100 };
export const START = 1_800_000_000_000;

export const bytesOf = (length: number, seed: number) =>
  createHash('shake128', { outputLength: length }).update(String(seed)).digest();

export function seeded(seed: number) {
  let state = bytesOf(4, seed).readUInt32BE() || 1;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

interface Job {
  at: number;
  up: number;
  down: { after: number; size: number }[];
  broken?: boolean;
  expect?: Expectation;
}

const LOST = new TacetError('RELAY_UNREACHABLE', 'Lost.');

/** A pacer, a bad network and a gateway, in virtual time. */
export class World {
  readonly sentAt: number[] = [];
  readonly framesAt: number[] = [];
  readonly runs: { at: number; frames: readonly Frame[] }[] = [];
  readonly replySizes: number[] = [];
  #now = START;
  #events: { at: number; run: () => void }[] = [];
  #calls = new Map<number, GatewayCall | 'closed'>();
  #agents = new Map<number, (call: GatewayCall, request: Uint8Array) => void>();
  #pacer;
  #network;
  #random;

  constructor(
    pacer: Pacer,
    network: { seed?: number; loss?: number; repeat?: number; delayMs?: number; jitterMs?: number },
  ) {
    this.#pacer = pacer;
    this.#network = { seed: 1, loss: 0, repeat: 0, delayMs: 10, jitterMs: 0, ...network };
    this.#random = seeded(this.#network.seed);
  }

  /** Plays until every call has ended or, with `closeAt`, until the pacer has stopped. */
  play(jobs: Job[], { closeAt }: { closeAt?: number } = {}) {
    const results = jobs.map((job, index) => this.#start(job, index));
    if (closeAt) this.#after(closeAt, () => this.#pacer.close(this.#now));
    while (closeAt ? !this.#pacer.stopped : results.some(({ call }) => !call.outcome)) {
      if (this.#now > START + 3_600_000) throw new Error('A call is stuck.');
      const fireAt = this.#pacer.nextAt(this.#now) ?? Infinity;
      const event = (this.#events[0]?.at ?? Infinity) < fireAt ? this.#events.shift() : undefined;
      if (!event && fireAt === Infinity) break;
      this.#now = event?.at ?? fireAt;
      if (event) event.run();
      else for (const emission of this.#pacer.fire(this.#now)) this.#send(emission);
    }
    return results.map(({ call, parts, ...rest }) => ({
      ...rest,
      received: Buffer.concat(parts),
      error: call.outcome?.error?.code,
    }));
  }

  #start(job: Job, index: number) {
    const sent = bytesOf(job.up, index);
    const pieces = job.down.map(({ size }, piece) => bytesOf(size, piece));
    const id = new Uint8Array(16).fill(index);
    const call = new ClientCall({
      id,
      agent: 'a',
      operation: 'SendMessage',
      credential: bytesOf(354, 0),
      request: sent,
      expect: job.expect,
      bulk: true,
    });
    const parts: Uint8Array[] = [];
    const requests: Buffer[] = [];
    call.onProgress = () => void parts.push(...call.read());
    this.#agents.set(index, (served, request) => {
      requests.push(Buffer.from(request));
      let wait = 0;
      for (const [piece, { after }] of job.down.entries()) {
        wait += after;
        this.#after(wait, () => served.write(pieces[piece]!));
      }
      this.#after(wait, () => served.end(job.broken ? new TacetError('AGENT_BROKE', '') : undefined));
    });
    this.#after(job.at, () => this.#pacer.add(call));
    return { call, parts, requests, sent, written: Buffer.concat(pieces) };
  }

  #after(ms: number, run: () => void) {
    const at = this.#now + ms;
    this.#events.splice(this.#events.findLastIndex((event) => event.at <= at) + 1, 0, { at, run });
  }

  #transit = () => this.#network.delayMs + this.#random() * this.#network.jitterMs;
  /** Short of a dead path, loss comes in spells of five seconds, which is less than a call's patience. */
  #lost = () =>
    this.#random() < this.#network.loss && (this.#network.loss === 1 || (this.#now - START) % 10_000 < 5000);

  #send({ carrier, flight }: Emission) {
    if (carrier === 'cell') this.sentAt.push(this.#now);
    else this.runs.push({ at: this.#now, frames: flight.frames });
    if (!flight) return;
    this.framesAt.push(this.#now);
    const frames = flight.frames.map((frame) => decodeFrame(encodeFrame(frame))!);
    const serve = (to?: Flight) => (carrier === 'cell' ? this.#cell(frames[0]!, to) : this.#run(frames, to));
    if (this.#lost()) this.#fail(flight);
    else this.#after(this.#transit(), () => serve(flight));
    // The relay replays the request, and keeps the answer to itself.
    if (this.#network.loss < 1 && this.#random() < this.#network.repeat) this.#after(2 * this.#transit(), serve);
  }

  /** A loss shows at once, or only when a timeout fires. */
  #fail(flight?: Flight) {
    this.#after(this.#random() < 0.5 ? 20 : 3000, () => flight?.end(this.#now, LOST));
  }

  #receive(frame: Frame): GatewayCall | ReplyFrame {
    const id = frame.callId[0]!;
    if (frame.opening && !this.#calls.has(id)) this.#calls.set(id, new GatewayCall(frame.opening.length));
    if (frame.abort && this.#calls.has(id)) this.#calls.set(id, 'closed');
    const call = this.#calls.get(id);
    if (!call) return { kind: 'retry' };
    if (call === 'closed') return { kind: 'error', offset: 0, code: 'OUTCOME_UNKNOWN', message: '' };
    call.receive(frame);
    const request = call.takeRequest();
    if (request) this.#agents.get(id)!(call, request);
    return call;
  }

  #cell(frame: Frame, flight?: Flight) {
    if (encodeFrame(frame).length > cellCapacity('up', SHAPE.up)) throw new Error('A frame does not fit its cell.');
    const call = this.#receive(frame);
    const capacity = cellCapacity('down', SHAPE.down);
    this.#after(replyDelay(SHAPE.tickMs, this.#random), () => {
      const fetch = (from: GatewayCall) =>
        from.acceptPoll(frame.poll) ? from.fetch(capacity, frame.gap?.offset, frame.gap?.length) : from.status();
      const reply = encodeReplyFrame(call instanceof GatewayCall ? fetch(call) : call);
      if (reply.length > capacity) throw new Error('A reply does not fit its cell.');
      this.replySizes.push(reply.length);
      if (this.#lost()) return this.#fail(flight);
      this.#after(this.#transit(), () => {
        flight?.deliver(decodeReplyFrame(reply)!, this.#now);
        flight?.end(this.#now);
      });
    });
  }

  #run(frames: Frame[], flight?: Flight) {
    // A cut request still delivers the frames before the cut.
    const cut = this.#lost() ? Math.floor(this.#random() * frames.length) : undefined;
    const call = frames.slice(0, cut).map((frame) => this.#receive(frame))[0];
    if (cut !== undefined) return this.#fail(flight);
    const { poll, gap } = frames[0]!;
    const fetches = call instanceof GatewayCall && call.requestComplete && call.acceptPoll(poll);
    const until = gap?.length ? gap.offset + gap.length : Infinity;
    const next = (offset: number) => {
      if (fetches && !call.canFetch(1, offset)) return this.#after(50, () => next(offset));
      const reply = fetches
        ? call.fetch(16 * RUN_CAPACITY, offset)
        : call instanceof GatewayCall
          ? call.status()
          : call!;
      if (this.#lost()) return this.#fail(flight);
      this.#after(this.#transit(), () => {
        flight?.deliver(reply, this.#now);
        if (fetches && reply.kind === 'data' && !reply.end && reply.offset + reply.data.length < until)
          next(reply.offset + reply.data.length);
        else flight?.end(this.#now);
      });
    };
    next(gap?.offset ?? 0);
  }
}
