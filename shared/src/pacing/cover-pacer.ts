import type { ClientCall } from '../call/index.ts';
import { CELL_LIMITS, type CellShape } from '../directory/index.ts';
import { capacityOf, type Emission, type Pacer, type Random } from './pacer.ts';
import { Turns } from './turns.ts';

export const EPOCH_MS = 60_000;
/** The mean gap, in ticks, between the cells of the stream that carries draws. */
export const DRAW_GAP_TICKS = 16;
/** After a retirement, the time in which every client draws and none calls. */
export const REDRAW_TICKS = 96;

/** After a stall this long, such as a suspended machine, the missed cells are skipped and not sent in a heap. */
const CATCH_UP_MS = 1000;
/** A draw's cell that a stall has made later than this would arrive together with its own account's calls. */
const DRAW_LATE_MS = 5;
/** The lane's next cell is further away than this only if the clock has been set back. */
const SET_BACK_MS = 2 * CELL_LIMITS.tickMs.max;

export interface CoverOptions {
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
  readonly rate?: number | undefined;
  readonly epochMs?: number | undefined;
  readonly stayForMs?: number | undefined;
}

interface Stream {
  readonly meanGapTicks: number;
  /** A cell that is later than this is skipped. */
  readonly maxLateMs: number;
  /** When its next cell leaves. */
  at: number;
  choose(now: number): ClientCall | undefined;
}

/**
 * Sends cells at random gaps, whatever there is to say and whatever came back. Calls travel in the lane. Draws, which
 * name an account, travel in a thin stream with a schedule of its own, so they leave no holes in the account's calls.
 */
export class CoverPacer implements Pacer {
  readonly #options: CoverOptions;
  readonly #calls = new Turns();
  readonly #draws = new Turns();
  readonly #streams: readonly Stream[];
  #origin: number;
  #end = Number.POSITIVE_INFINITY;

  constructor(options: CoverOptions) {
    const { now, rate = 1, schedule, shapeAt, stayForMs, drawsOnly } = options;
    this.#options = options;
    this.#origin = now;
    const stream = (meanGapTicks: number, maxLateMs: number, choose: Stream['choose']): Stream => ({
      meanGapTicks,
      maxLateMs,
      at: now + schedule() * meanGapTicks * shapeAt(now).tickMs,
      choose,
    });
    this.#streams = [
      stream(1 / rate, Number.POSITIVE_INFINITY, (at) =>
        drawsOnly?.(at) ? this.#draws.next(at) : (this.#calls.next(at) ?? this.#draws.next(at, (draw) => draw.urgent)),
      ),
      stream(DRAW_GAP_TICKS, DRAW_LATE_MS, (at) => this.#draws.next(at)),
    ];
    if (stayForMs !== undefined) this.close(now + stayForMs);
  }

  add(call: ClientCall): void {
    (call.named ? this.#draws : this.#calls).add(call);
  }

  get openCalls(): number {
    return this.#calls.open + this.#draws.open;
  }

  get stopped(): boolean {
    return this.#next.at >= this.#end;
  }

  nextAt(now?: number): number | undefined {
    const aheadMs = this.#next.at - (now ?? this.#next.at);
    if (aheadMs > SET_BACK_MS) {
      // Waiting for the clock to catch up would stop the cover. The lifetime keeps its length.
      this.#origin -= aheadMs;
      this.#end -= aheadMs;
      for (const stream of this.#streams) stream.at -= aheadMs;
    }
    return this.stopped ? undefined : this.#next.at;
  }

  /** Runs on to a whole number of epochs. A lifetime that is already fixed stays. */
  close(now: number): void {
    if (Number.isFinite(this.#end)) return;
    const epochMs = this.#options.epochMs ?? EPOCH_MS;
    this.#end = this.#origin + Math.max(1, Math.ceil((now - this.#origin) / epochMs)) * epochMs;
  }

  fire(now: number): Emission[] {
    const { shapeAt, schedule, mayCall } = this.#options;
    const shape = shapeAt(now);
    const stalledMs = now - this.#next.at;
    if (stalledMs > CATCH_UP_MS) for (const stream of this.#streams) stream.at += stalledMs;
    const emissions: Emission[] = [];
    for (let stream = this.#next; !this.stopped && stream.at <= now; stream = this.#next) {
      if (now - stream.at <= stream.maxLateMs) {
        const call = (mayCall?.(now) ?? true) ? stream.choose(now) : undefined;
        emissions.push({ carrier: 'cell', flight: call?.cell(capacityOf(shape), now) });
      }
      // Each gap is picked afresh: instants tied to the wall clock would show the gateway this client's latency.
      stream.at += (0.5 + schedule()) * stream.meanGapTicks * shape.tickMs;
    }
    return emissions;
  }

  get #next(): Stream {
    return this.#streams.reduce((first, stream) => (stream.at < first.at ? stream : first));
  }
}
