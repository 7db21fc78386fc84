import type { ClientCall, Flight } from '../call/index.ts';
import { CELL_LIMITS, type CellShape } from '../directory/index.ts';
import { CallQueue } from './call-queue.ts';
import { capacityOf, type Random } from './timing.ts';

export const EPOCH_MS = 60_000;
/** The mean gap, in ticks, between the cells of the stream that carries draws. */
export const DRAW_GAP_TICKS = 16;
/** After a retirement, the time in which every client draws and none calls. */
export const REDRAW_TICKS = 96;
/** The stream of draws is quicker during a redraw and for a while after, since an unfinished draw holds calls up. */
const AFTER_REDRAW = { gapTicks: 4, forTicks: 4 * REDRAW_TICKS };
/** Lets the call that woke the lane take its token and still catch the first cell. Fixed, or it would show how long that took. */
const FIRST_CELL_TICKS = 1 / 4;

/** While other calls want every cell, those to failing gateways get one in this many. Odd, so it falls on each of `CallQueue`'s four turns. */
const FAILING_SHARE = 9;

/** After a stall this long, such as a suspended machine, the missed cells are skipped and not sent in a heap. */
const CATCH_UP_MS = 1000;
/** A draw's cell that a stall has made later than this would arrive together with its own account's calls. */
const DRAW_LATE_MS = 5;
/** The lane's next cell is further away than this only if the clock has been set back. */
const SET_BACK_MS = 2 * CELL_LIMITS.tickMs.max;

/** One exchange to start now. A cell without a flight is cover. */
export type Emission<Keys = unknown> =
  | { readonly carrier: 'cell'; readonly flight: Flight | undefined; readonly keys?: Keys | undefined }
  | { readonly carrier: 'run' | 'tunnel'; readonly flight: Flight };

/** On a lane to a hub, the keys of a call's own gateway. They hold back and size that gateway's calls alone. */
export interface CallKeys {
  at(now: number): { readonly cell: CellShape };
  mayCall(now: number): boolean;
  isRedrawing(now: number): boolean;
}

export interface PacerOptions<Keys extends CallKeys = CallKeys> {
  readonly now: number;
  shapeAt(now: number): CellShape;
  /** For the instants. Nothing else uses it, so they cannot depend on the calls. */
  readonly schedule: Random;
  /** While false, every cell is cover and calls wait. */
  readonly mayCall?: ((now: number) => boolean) | undefined;
  /**
   * While true, calls wait and the lane carries draws. It must not depend on the calls: a draw that had only the cells
   * that they leave would show, by its speed, whether its account has one open.
   */
  readonly drawsOnly?: ((now: number) => boolean) | undefined;
  /** Asked before a call is chosen for a lane cell. If true, the cell is emitted without one, for the carrier's own use. */
  readonly reserved?: (() => boolean) | undefined;
  /** Behind a hub: whether this gateway has stopped answering. Its calls then yield to those of the others. */
  readonly failing?: ((keys: Keys, now: number) => boolean) | undefined;
  /** Starts with a call, and sleeps after the epoch in which the last one ended. */
  readonly sleeps?: boolean | undefined;
  /** While true, the calls that may use runs do so. Otherwise everything stays in the lane. */
  readonly runsAllowed?: (() => boolean) | undefined;
  readonly rate?: number | undefined;
  readonly epochMs?: number | undefined;
  readonly stayForMs?: number | undefined;
}

interface Stream {
  meanGapTicks(now: number): number;
  /** A cell that is later than this is put off, by up to a quarter of the mean gap. */
  readonly maxLateMs: number;
  /** When its next cell leaves. */
  at: number;
  choose(now: number): ClientCall | undefined;
}

/**
 * Decides when something leaves the client, and what. Times are Unix milliseconds, and always passed in.
 *
 * While awake it sends cells at random gaps, whatever there is to say and whatever came back. Calls travel in the lane.
 * Draws, which name an account, travel in a thin stream with a schedule of its own, so they leave no holes in the
 * account's calls. It falls asleep or stops only a whole number of epochs after it woke.
 */
export class Pacer<Keys extends CallKeys = CallKeys> {
  readonly #options: PacerOptions<Keys>;
  readonly #epochMs: number;
  readonly #calls = new CallQueue();
  readonly #draws = new CallQueue();
  readonly #keys = new WeakMap<ClientCall, Keys>();
  #laneCells = 0;
  #sharedCells = 0;
  /** None while it sleeps. */
  #streams: readonly Stream[] = [];
  #wokeAt = 0;
  /** When a call was last open, or expected. */
  #busyAt = 0;
  #end = Number.POSITIVE_INFINITY;
  #redrawSeenAt = Number.NEGATIVE_INFINITY;

  constructor(options: PacerOptions<Keys>) {
    const { now, sleeps, stayForMs, epochMs = EPOCH_MS } = options;
    this.#options = options;
    this.#epochMs = epochMs;
    if (sleeps) return;
    this.wake(now);
    if (stayForMs !== undefined) this.close(now + stayForMs);
  }

  /** A pacer that sleeps wakes for it at the next `nextAt`. */
  add(call: ClientCall, keys?: Keys): void {
    if (keys) this.#keys.set(call, keys);
    (call.named ? this.#draws : this.#calls).add(call);
  }

  get openCalls(): number {
    return this.#calls.open + this.#draws.open;
  }

  get asleep(): boolean {
    return this.#streams.length === 0;
  }

  get stopped(): boolean {
    return this.asleep ? Number.isFinite(this.#end) : this.#next.at >= this.#end;
  }

  /** Starts the cells if they are not going, and keeps them going to the end of this epoch. */
  wake(now: number): void {
    this.#busyAt = now;
    if (!this.asleep || this.stopped) return;
    const { rate = 1, schedule, shapeAt, drawsOnly, sleeps } = this.#options;
    const { tickMs } = shapeAt(now);
    this.#wokeAt = now;
    this.#streams = [
      {
        meanGapTicks: () => 1 / rate,
        maxLateMs: Number.POSITIVE_INFINITY,
        // A waking shows anyway, so the call that caused it need not wait for a whole gap.
        at: now + ((sleeps ? FIRST_CELL_TICKS : schedule()) * tickMs) / rate,
        choose: (at) => (drawsOnly?.(at) ? this.#draws.next(at) : this.#chooseInLane(at)),
      },
      {
        meanGapTicks: (at) =>
          Math.abs(at - this.#redrawSeenAt) < AFTER_REDRAW.forTicks * tickMs ? AFTER_REDRAW.gapTicks : DRAW_GAP_TICKS,
        maxLateMs: DRAW_LATE_MS,
        at: now + schedule() * DRAW_GAP_TICKS * tickMs,
        choose: (at) => this.#draws.next(at, (draw) => this.#mayCall(draw, at)),
      },
    ];
  }

  /** When to `fire` next, unless it sleeps or has stopped. While it is awake, no call changes the answer. */
  nextAt(now: number): number | undefined {
    if (this.asleep && this.openCalls > 0) this.wake(now);
    if (this.asleep) return undefined;
    const aheadMs = this.#next.at - now;
    if (aheadMs > SET_BACK_MS) {
      // Waiting for the clock to catch up would stop the cover. The lifetime keeps its length.
      this.#wokeAt -= aheadMs;
      this.#busyAt -= aheadMs;
      this.#end -= aheadMs;
      for (const stream of this.#streams) stream.at -= aheadMs;
    }
    return this.stopped ? undefined : this.#next.at;
  }

  /** Runs on to a whole number of epochs, unless it sleeps. A lifetime that is already fixed stays. */
  close(now: number): void {
    if (!Number.isFinite(this.#end)) this.#end = this.asleep ? now : this.endOfEpoch(now);
  }

  fire(now: number): Emission<Keys>[] {
    if (this.asleep) return [];
    const { shapeAt, schedule, mayCall, drawsOnly, runsAllowed, sleeps } = this.#options;
    const shape = shapeAt(now);
    const calling = mayCall?.(now) ?? true;
    if (sleeps && this.#sleepIfIdle(now, calling)) return [];
    if (drawsOnly?.(now)) this.#redrawSeenAt = now;
    const stalledMs = now - this.#next.at;
    if (stalledMs > CATCH_UP_MS) for (const stream of this.#streams) stream.at += stalledMs;
    const runs = calling && !this.stopped && !drawsOnly?.(now) && runsAllowed?.() ? this.#startRuns(now) : [];
    const cells: Emission<Keys>[] = [];
    for (let stream = this.#next; !this.stopped && stream.at <= now; stream = this.#next) {
      const meanGapMs = stream.meanGapTicks(now) * shape.tickMs;
      if (now - stream.at > stream.maxLateMs) {
        stream.at = now + stream.maxLateMs + (schedule() * meanGapMs) / 4;
        continue;
      }
      const call = calling ? stream.choose(now) : undefined;
      const keys = call && this.#keys.get(call);
      cells.push({ carrier: 'cell', flight: call?.cell(capacityOf(keys?.at(now).cell ?? shape), now), keys });
      // Each gap is picked afresh: instants tied to the wall clock would show the gateway this client's latency.
      stream.at += (0.5 + schedule()) * meanGapMs;
    }
    return [...cells, ...runs];
  }

  /**
   * Behind a hub, a gateway that has replaced its keys must not stop the calls to others. So its draws get every other
   * cell, whatever those calls want, and only its own calls wait.
   */
  #chooseInLane(now: number): ClientCall | undefined {
    const redraws = (call: ClientCall): boolean => this.#keys.get(call)?.isRedrawing(now) ?? false;
    const ordinary = (call: ClientCall): boolean => this.#mayCall(call, now) && !redraws(call);
    const redraw =
      this.#laneCells++ % 2 === 0 && this.#draws.next(now, (draw) => this.#mayCall(draw, now) && redraws(draw));
    if (redraw) return redraw;
    const { reserved, failing } = this.#options;
    if (reserved?.()) return undefined;
    const among = (eligible: (call: ClientCall) => boolean): ClientCall | undefined =>
      this.#calls.next(now, eligible) ?? this.#draws.next(now, (draw) => draw.urgent && eligible(draw));
    if (!failing) return among(ordinary);
    const fails = (call: ClientCall): boolean => {
      const keys = this.#keys.get(call);
      return keys !== undefined && failing(keys, now);
    };
    const failingFirst = this.#sharedCells++ % FAILING_SHARE === 0;
    return among((call) => ordinary(call) && fails(call) === failingFirst) ?? among(ordinary);
  }

  #mayCall(call: ClientCall, now: number): boolean {
    return this.#keys.get(call)?.mayCall(now) ?? true;
  }

  /** A call lasts until the gateway has been told that it is over, unless calls are held back. */
  #sleepIfIdle(now: number, calling: boolean): boolean {
    const lasts = (call: ClientCall): boolean =>
      calling && this.#mayCall(call, now) ? call.need !== 'done' : !call.outcome;
    if (this.#calls.calls.some(lasts) || this.#draws.calls.some(lasts)) this.#busyAt = now;
    if (now < this.endOfEpoch(this.#busyAt)) return false;
    this.#streams = [];
    // Sent at the next waking, a closing frame would join its call to the one that caused the waking.
    this.#calls.clear();
    this.#draws.clear();
    return true;
  }

  #startRuns(now: number): Emission<Keys>[] {
    return this.#calls.calls
      .filter((call) => call.wantsRun(now))
      .map((call) => ({ carrier: call.expect === 'tunnel' ? 'tunnel' : 'run', flight: call.run(now) }));
  }

  /** Means nothing while it sleeps, since epochs count from the waking. */
  endOfEpoch(now: number): number {
    return this.#wokeAt + Math.max(1, Math.ceil((now - this.#wokeAt) / this.#epochMs)) * this.#epochMs;
  }

  get #next(): Stream {
    return this.#streams.reduce((first, stream) => (stream.at < first.at ? stream : first));
  }
}
