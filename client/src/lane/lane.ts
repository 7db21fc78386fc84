import { block, TIMER_SLACK_MS } from '@tacet/runtime/clock';
import type { ClientCall } from '@tacet/shared/call';
import type { CellShape } from '@tacet/shared/directory';
import { CoverPacer, InteractivePacer, type Pacer, secureRandom } from '@tacet/shared/pacing';
import type { Lifecycle } from '../lifecycle.ts';
import { Carrier, type LaneKeys } from './carrier.ts';
import type { Relays } from './relay.ts';

const MAX_CALLS = { cover: 256, interactive: 4096 };
/** Under `cover`, open calls are limited to the cells sent in this time, so that each gets a cell before the gateway forgets it. */
const ROUND_MS = 50_000;
/** How long a closing `interactive` lane goes on telling the gateway which calls are over. */
const GOODBYE_MS = 1000;

let clockOffset = performance.timeOrigin;

/** Unix milliseconds with their fraction, following the system's clock when it is set. */
function now(): number {
  if (Math.abs(clockOffset + performance.now() - Date.now()) > 1000) clockOffset = Date.now() - performance.now();
  return clockOffset + performance.now();
}

export interface LaneOptions {
  readonly profile: 'cover' | 'interactive';
  /** Under `cover`: cells per tick. */
  readonly rate?: number;
  /** Under `cover`: a fixed lifetime, rounded up to whole epochs. */
  readonly stayForMs?: number;
  /** Under `cover`: 60 s unless set. */
  readonly epochMs?: number;
  /** Under `interactive`: false keeps to cells, for a relay that cannot pass chunked messages on. */
  readonly runs?: boolean;
}

export interface LaneStatus {
  readonly profile: LaneOptions['profile'];
  readonly relay: string;
  readonly startedAt: number;
  readonly cellsSent: number;
  readonly cellsLost: number;
  readonly openCalls: number;
}

/** Decides when cells leave: it drives a pacer with a real clock, and owns the connections to the relays. */
export class Lane implements Lifecycle {
  readonly profile: LaneOptions['profile'];
  readonly closed: Promise<void>;
  readonly #relays: Relays;
  readonly #keys: LaneKeys;
  readonly #rate: number;
  readonly #ownThread: boolean;
  readonly #carrier: Carrier;
  readonly #pacer: Pacer;
  readonly #startedAt = Date.now();
  readonly #closing = new AbortController();
  readonly #stopping = new AbortController();
  #timer: NodeJS.Timeout | undefined;
  #timerAt: number | undefined;

  /** Starts at once. With a thread of its own it may block, to send at the very instant that the pacer picked. */
  constructor(relays: Relays, keys: LaneKeys, options: LaneOptions, ownThread: boolean) {
    const { profile, rate, epochMs, stayForMs, runs } = options;
    this.profile = profile;
    this.#relays = relays;
    this.#keys = keys;
    this.#rate = rate ?? 1;
    this.#ownThread = ownThread;
    this.#carrier = new Carrier(relays, keys, now, () => this.wake());
    const shapeAt = (at: number): CellShape => keys.at(at).cell;
    const mayCall = (at: number): boolean => keys.mayCall(at);
    const drawsOnly = (at: number): boolean => keys.isRedrawing(at);
    const runsAllowed = (): boolean => runs !== false && !this.#carrier.runsRefused;
    this.#pacer =
      profile === 'cover'
        ? new CoverPacer({ now: now(), shapeAt, schedule: secureRandom, mayCall, drawsOnly, rate, epochMs, stayForMs })
        : new InteractivePacer({ shapeAt, mayCall, runsAllowed });
    this.closed = new Promise((resolve) => this.stopping.addEventListener('abort', resolve)).then(() => {
      this.#carrier.cutRuns();
      return relays.destroy();
    });
    this.#setTimer();
  }

  /** Aborts when the lane takes no more calls. Cover may go on. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** Aborts when the last cell has left, before the connections are cut. */
  get stopping(): AbortSignal {
    return this.#stopping.signal;
  }

  get maxCalls(): number {
    if (this.profile === 'interactive') return MAX_CALLS.interactive;
    return Math.min(MAX_CALLS.cover, Math.floor((ROUND_MS * this.#rate) / this.#keys.at(now()).cell.tickMs));
  }

  add(call: ClientCall): void {
    this.#pacer.add(call);
    this.wake();
  }

  /** Says that a call may have something to send. Under `cover` nothing that happens to a call touches the timer. */
  wake(): void {
    if (this.profile === 'interactive' || this.#pacer.stopped) this.#setTimer();
  }

  status(): LaneStatus {
    const { cellsSent, cellsLost } = this.#carrier;
    const { openCalls } = this.#pacer;
    const relay = this.#relays.current.url.href;
    return { profile: this.profile, relay, startedAt: this.#startedAt, cellsSent, cellsLost, openCalls };
  }

  close(): Promise<void> {
    if (this.stopping.aborted) return this.closed;
    this.#closing.abort();
    this.#pacer.close(now());
    if (this.profile === 'interactive') setTimeout(() => void this.destroy(), GOODBYE_MS).unref();
    this.#setTimer();
    return this.closed;
  }

  destroy(): Promise<void> {
    clearTimeout(this.#timer);
    // First, so that the calls which `closing` fails cannot set the timer again.
    this.#stopping.abort();
    this.#closing.abort();
    return this.closed;
  }

  #setTimer(): void {
    if (this.stopping.aborted) return;
    if (this.#pacer.stopped && (this.profile === 'interactive' || this.#carrier.idle)) {
      void this.destroy();
      return;
    }
    const at = this.#pacer.nextAt(now());
    if (at === this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = at;
    if (at === undefined) return;
    // Early enough to make and seal the cell before its instant.
    const leadMs = this.#ownThread ? 2 * TIMER_SLACK_MS : 0;
    this.#timer = setTimeout(() => this.#fire(at), Math.max(0, at - now() - leadMs));
  }

  #fire(at: number): void {
    this.#timerAt = undefined;
    const time = Math.max(at, now());
    const sends = this.#pacer.fire(time).map((emission) => this.#carrier.prepare(emission, time));
    if (this.#ownThread) block(Math.min(at - now(), 4 * TIMER_SLACK_MS));
    for (const send of sends) send();
    this.#setTimer();
  }
}
