import { block, TIMER_SLACK_MS } from '@tacet/runtime/clock';
import type { Capacity, ClientCall } from '@tacet/shared/call';
import type { CellShape } from '@tacet/shared/directory';
import { capacityOf, Pacer, secureRandom } from '@tacet/shared/pacing';
import type { Lifecycle } from '../lifecycle.ts';
import { Carrier } from './carrier.ts';
import type { LaneKeys } from './cells.ts';
import { type GatewayKeys, HubCells } from './hub.ts';
import type { Relays } from './relay.ts';

const MAX_CALLS = 256;
/** Open calls are limited to the cells sent in this time, so that each gets a cell before the gateway forgets it. */
const ROUND_MS = 50_000;

let clockOffset = performance.timeOrigin;

/** Unix milliseconds with their fraction, following the system's clock when it is set. */
function now(): number {
  if (Math.abs(clockOffset + performance.now() - Date.now()) > 1000) clockOffset = Date.now() - performance.now();
  return clockOffset + performance.now();
}

export interface LaneOptions {
  /** Under `interactive` the lane sleeps between calls. */
  readonly profile: 'cover' | 'interactive';
  /** Cells per tick. */
  readonly rate?: number;
  /** Under `cover`: a fixed lifetime, rounded up to whole epochs. */
  readonly stayForMs?: number;
  /** 60 s unless set. */
  readonly epochMs?: number;
  /** False keeps to cells, for a relay that cannot pass chunked messages on. */
  readonly runs?: boolean;
  /** Whether the far end is a hub, which passes cells on to the calls' own gateways. */
  readonly hub?: boolean;
}

export interface LaneStatus {
  readonly profile: LaneOptions['profile'];
  readonly relay: string;
  readonly startedAt: number;
  /** Whether it is sending nothing, which is only ever so under `interactive`. */
  readonly asleep: boolean;
  /** When the present epoch ends, unless it sleeps. */
  readonly epochEndsAt?: number | undefined;
  readonly cellsSent: number;
  readonly cellsLost: number;
  readonly openCalls: number;
  /** Why the lane's far end is not answering. */
  readonly fault?: string | undefined;
  /** The same for gateways behind a hub, by their keys. */
  readonly faultsBehind?: Readonly<Record<string, string>> | undefined;
}

/** Decides when cells leave: it drives a pacer with a real clock, and owns the connections to the relays. */
export class Lane implements Lifecycle {
  readonly profile: LaneOptions['profile'];
  readonly closed: Promise<void>;
  /** Called when it wakes, and when it has fallen asleep. */
  onSleep: (asleep: boolean) => void = () => {};
  /** While true it does not fall asleep, as if a call were open. */
  staysAwake: () => boolean = () => false;
  /** Set if the far end is a hub. */
  readonly hub: HubCells | undefined;
  readonly #relays: Relays;
  readonly #keys: LaneKeys;
  readonly #rate: number;
  readonly #ownThread: boolean;
  readonly #carrier: Carrier;
  readonly #pacer: Pacer<GatewayKeys>;
  readonly #startedAt = Date.now();
  readonly #closing = new AbortController();
  readonly #stopping = new AbortController();
  #timer: NodeJS.Timeout | undefined;
  /** Settles once cells are going. Unset while the lane sleeps. */
  #woken: Promise<void> | undefined = Promise.resolve();
  #renewing = false;

  /** Under `cover` it starts at once. With a thread of its own it may block, to send at the very instant that the pacer picked. */
  constructor(relays: Relays, keys: LaneKeys, options: LaneOptions, ownThread: boolean) {
    const { profile, rate, epochMs, stayForMs, runs } = options;
    this.profile = profile;
    this.#relays = relays;
    this.#keys = keys;
    this.#rate = rate ?? 1;
    this.#ownThread = ownThread;
    this.hub = options.hub ? new HubCells(now) : undefined;
    this.#carrier = new Carrier(relays, keys, now, () => this.#rest(), this.hub);
    const shapeAt = (at: number): CellShape => keys.at(at).cell;
    const mayCall = (at: number): boolean => keys.mayCall(at);
    const drawsOnly = (at: number): boolean => keys.isRedrawing(at);
    const runsAllowed = (): boolean => runs !== false && !this.hub && !this.#carrier.runsRefused;
    const sleeps = profile === 'interactive';
    const settings = { sleeps, rate, epochMs, stayForMs };
    const { hub } = this;
    this.#pacer = new Pacer<GatewayKeys>({
      now: now(),
      schedule: secureRandom,
      shapeAt,
      mayCall,
      drawsOnly,
      runsAllowed,
      reserved: hub && (() => hub.claimsCell()),
      failing: hub && (({ gatewayKey }, at) => hub.isFailing(gatewayKey, at)),
      ...settings,
    });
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
    return Math.min(MAX_CALLS, Math.floor((ROUND_MS * this.#rate) / this.#keys.at(now()).cell.tickMs));
  }

  /** What the lane carries each way, for all its calls together. */
  get bytesPerSecond(): Capacity {
    const { cell } = this.#keys.at(now());
    const { up, down } = capacityOf(cell);
    const cells = (1000 * this.#rate) / cell.tickMs;
    return { up: up * cells, down: down * cells };
  }

  /** `keys` are those of the call's gateway, if that is behind a hub. */
  add(call: ClientCall, keys?: GatewayKeys): void {
    this.#pacer.add(call, keys);
    void this.wake();
  }

  /**
   * Keeps the lane awake for this epoch. If it sleeps, it first renews its keys, since a cell under old ones would show
   * how long it had slept. If not, nothing that happens to a call touches the timer.
   */
  wake(): Promise<void> {
    if (this.closing.aborted) return Promise.resolve();
    if (!this.#woken) this.onSleep(false);
    else if (this.#renewing) return this.#woken;
    else if (!this.#pacer.asleep) {
      this.#pacer.wake(now());
      return this.#woken;
    }
    this.#renewing = true;
    this.#woken = this.#keys.resume().then(() => {
      this.#renewing = false;
      this.#pacer.wake(now());
      this.#setTimer();
    });
    return this.#woken;
  }

  status(): LaneStatus {
    const { cellsSent, cellsLost } = this.#carrier;
    const { openCalls } = this.#pacer;
    const asleep = !this.#woken;
    const relay = this.#relays.current.url.href;
    const epochEndsAt = this.#pacer.asleep ? undefined : Math.round(this.#pacer.endOfEpoch(now()));
    return {
      profile: this.profile,
      relay,
      startedAt: this.#startedAt,
      asleep,
      epochEndsAt,
      cellsSent,
      cellsLost,
      openCalls,
      fault: this.#carrier.silence.describe(now()),
      faultsBehind: this.hub?.faults,
    };
  }

  /** Stops when this epoch is over, or at once if the lane sleeps. */
  close(): Promise<void> {
    if (this.stopping.aborted) return this.closed;
    this.#closing.abort();
    this.#pacer.close(now());
    this.#rest();
    return this.closed;
  }

  destroy(): Promise<void> {
    clearTimeout(this.#timer);
    this.#stopping.abort();
    this.#closing.abort();
    return this.closed;
  }

  #setTimer(): void {
    if (this.stopping.aborted) return;
    const at = this.#pacer.nextAt(now());
    if (at === undefined) {
      this.#rest();
      return;
    }
    this.#timer = setTimeout(() => this.#fire(at), Math.max(0, at - now() - this.#leadMs));
  }

  /** How long before its instant a cell is made and sealed. Through a hub only a real cell is sealed twice, perhaps with X-Wing. */
  get #leadMs(): number {
    return this.#ownThread ? (this.hub ? 4 : 2) * TIMER_SLACK_MS : 0;
  }

  /** Once the last cell has been answered, stops the lane or lets it sleep. */
  #rest(): void {
    if (this.stopping.aborted || !this.#carrier.idle) return;
    if (this.#pacer.stopped) void this.destroy();
    else if (this.#pacer.asleep && this.#woken && !this.#renewing) this.#sleep();
  }

  #sleep(): void {
    this.#woken = undefined;
    this.#carrier.cutRuns();
    this.#keys.pause();
    this.#relays.disconnect();
    this.onSleep(true);
  }

  #fire(at: number): void {
    const time = Math.max(at, now());
    if (this.staysAwake()) this.#pacer.wake(time);
    const sends = this.#pacer.fire(time).map((emission) => this.#carrier.prepare(emission, time));
    if (this.#ownThread) block(Math.min(at - now(), 2 * this.#leadMs));
    for (const send of sends) send();
    this.#setTimer();
  }
}
