import { type ClientCall, type Flight, REPLY_WINDOW } from '../call/index.ts';
import type { CellShape } from '../directory/index.ts';
import { capacityOf, type Emission, isResting, KEEP_ALIVE_MS, MAILBOX_POLL_MS, nextBeat, type Pacer } from './pacer.ts';

/** The pause after an exchange that brought nothing, so that a dead relay is not hammered. */
const BACK_OFF_MS = 250;
const MAX_CELLS_IN_FLIGHT = 64;
const CELL_BURSTS = [1, 4, 16];

export interface InteractiveOptions {
  shapeAt(now: number): CellShape;
  /** False once the client's settings or the relay rule runs out. */
  runsAllowed(): boolean;
  /** While false, calls wait. */
  readonly mayCall?: ((now: number) => boolean) | undefined;
}

interface Track {
  readonly call: ClientCall;
  running: boolean;
  notBefore: number;
}

interface Step {
  readonly at: number;
  readonly action: 'ack' | 'cells' | 'run' | 'check';
}

/** Sends only while a call is open: a short call in one cell, the rest in runs, or in cells where runs are ruled out. */
export class InteractivePacer implements Pacer {
  readonly #options: InteractiveOptions;
  readonly #tracks = new Set<Track>();
  #closed = false;

  constructor(options: InteractiveOptions) {
    this.#options = options;
  }

  add(call: ClientCall): void {
    this.#tracks.add({ call, running: false, notBefore: 0 });
  }

  get openCalls(): number {
    return [...this.#tracks].filter(({ call }) => !call.outcome).length;
  }

  close(): void {
    this.#closed = true;
  }

  get stopped(): boolean {
    return this.#closed && [...this.#tracks].every(({ call }) => call.need === 'done');
  }

  nextAt(now: number): number | undefined {
    let next = Number.POSITIVE_INFINITY;
    for (const track of this.#tracks) {
      if (track.call.need === 'done') this.#tracks.delete(track);
      else next = Math.min(next, this.#step(track, now).at);
    }
    return Number.isFinite(next) ? nextBeat(Math.max(next, now)) : undefined;
  }

  fire(now: number): Emission[] {
    return [...this.#tracks].flatMap((track) => {
      track.call.expire(now);
      if (track.call.need === 'done') return [];
      const { at, action } = this.#step(track, now);
      return at > now || action === 'check' ? [] : this.#emit(track, action, now);
    });
  }

  #step({ call, running, notBefore }: Track, now: number): Step {
    const step = (action: Step['action'], at = 0): Step => ({ action, at: Math.max(at, notBefore) });
    const check = step('check', now + BACK_OFF_MS);
    const { need } = call;
    if (this.#options.mayCall?.(now) === false) return check;
    if (call.outcome) return need === 'wait' ? check : step('ack');
    if (running || need === 'wait') {
      if (call.unacknowledged >= REPLY_WINDOW / 8) return step('ack');
      // An acknowledgement may be lost, and a run that waits for it would wait for ever.
      const stalled = running && call.needsAck;
      return step('ack', call.lastSentAt + (stalled ? 4 * BACK_OFF_MS : KEEP_ALIVE_MS));
    }
    const shape = this.#options.shapeAt(now);
    if (this.#options.runsAllowed() && call.expect !== 'mailbox') {
      if (call.inFlight > 0) return check;
      const short = !call.started && call.expect === 'reply' && call.fits(capacityOf(shape), now);
      return step(short ? 'cells' : 'run');
    }
    if (call.inFlight >= MAX_CELLS_IN_FLIGHT) return check;
    const resting = need === 'poll' && isResting(call, now);
    return step('cells', call.lastSentAt + (resting ? MAILBOX_POLL_MS : shape.tickMs / 2));
  }

  #emit(track: Track, action: Step['action'], now: number): Emission[] {
    const { call } = track;
    if (action === 'run') {
      track.running = true;
      return [{ carrier: call.expect === 'tunnel' ? 'tunnel' : 'run', flight: watch(track, call.run(now), true) }];
    }
    const capacity = capacityOf(this.#options.shapeAt(now));
    const fetch = action === 'cells';
    const wanted = call.backlog
      ? Number.POSITIVE_INFINITY
      : call.fits(capacity, now)
        ? 1
        : 1 + call.unsent / capacity.up;
    const count = fetch ? (CELL_BURSTS.find((size) => size >= wanted) ?? Math.max(...CELL_BURSTS)) : 1;
    return Array.from({ length: count }, () => ({
      carrier: 'cell',
      flight: watch(track, call.cell(capacity, now, { prompt: true, fetch }), false),
    }));
  }
}

function watch(track: Track, flight: Flight, run: boolean): Flight {
  let answered = false;
  return {
    frames: flight.frames,
    deliver(reply, now): void {
      answered ||= reply.kind !== 'retry';
      flight.deliver(reply, now);
    },
    end(now, cause): void {
      if (run) track.running = false;
      if (cause || (run && !answered)) track.notBefore = now + BACK_OFF_MS;
      flight.end(now, cause);
    },
  };
}
