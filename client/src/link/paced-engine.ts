import { randomBytes } from 'node:crypto';
import { block, TIMER_SLACK_MS } from '@tacet/runtime/clock';
import { concat } from '@tacet/shared/bytes';
import { CALL_ID_BYTES, ClientCall, type ClientCallOptions, outcomeUnknown } from '@tacet/shared/call';
import type { CellShape, Directory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { CoverPacer, InteractivePacer, type Pacer, secureRandom } from '@tacet/shared/pacing';
import { Carrier } from './carrier.ts';
import { DirectoryKeeper } from './directory-keeper.ts';
import { type Engine, type EngineEvents, type EngineOptions, linkClosed, type Progress } from './engine.ts';
import type { LinkStatus } from './link.ts';
import { Relays } from './relays.ts';

const MAX_CALLS = { cover: 256, interactive: 4096 };
/** Under `cover`, no more calls than there are slots in this time: on half the slots, each is heard before it expires. */
const ROUND_MS = 50_000;
/** How long a closing `interactive` link goes on telling the gateway which calls are over. */
const GOODBYE_MS = 1000;
/** Pieces of a reply, each from one frame, that one read hands over. Copying many more at once would delay a cell. */
const READ_PIECES = 64;

let clockOffset = performance.timeOrigin;

/** Unix milliseconds with their fraction, following the system's clock when it is set. */
function now(): number {
  if (Math.abs(clockOffset + performance.now() - Date.now()) > 1000) clockOffset = Date.now() - performance.now();
  return clockOffset + performance.now();
}

interface Running {
  readonly profile: 'cover' | 'interactive';
  readonly relays: Relays;
  readonly keeper: DirectoryKeeper;
  readonly carrier: Carrier;
  readonly pacer: Pacer;
  readonly startedAt: number;
  readonly rate: number;
}

/** Drives a pacer with a real clock and real sockets. */
export class PacedEngine implements Engine {
  readonly #events: EngineEvents;
  readonly #ownThread: boolean;
  readonly #calls = new Map<number, ClientCall>();
  readonly #unread = new WeakMap<ClientCall, Uint8Array[]>();
  #running: Running | undefined;
  #timer: NodeJS.Timeout | undefined;
  #timerAt: number | undefined;
  #refusal: TacetError | undefined;
  #stopped: Promise<void> | undefined;

  /** With a thread of its own it may block, to send at the very instant that the pacer drew. */
  constructor(events: EngineEvents, ownThread: boolean) {
    this.#events = events;
    this.#ownThread = ownThread;
  }

  async start(options: EngineOptions): Promise<{ profile: 'cover' | 'interactive'; directory: Directory }> {
    const relays = new Relays(options);
    const keeper = new DirectoryKeeper(options, relays, {
      changed: (directory) => this.#directoryChanged(directory),
      warn: (message) => this.#events.warning(message),
      stalled: (error) => this.#failCalls(error),
    });
    try {
      await keeper.start();
      const required = keeper.directory.minProfile === 'cover';
      if (required && options.profile === 'interactive') throw needsCover();
      const profile = required || options.profile === 'cover' ? 'cover' : 'interactive';
      const carrier = new Carrier(relays, keeper, now, () => this.#news());
      const shapeAt = (at: number): CellShape => keeper.at(at).cell;
      const { rate, epochMs, stayForMs } = options;
      const mayCall = (at: number): boolean => keeper.mayCall(at);
      const pacer =
        profile === 'cover'
          ? new CoverPacer({
              now: now(),
              shapeAt,
              schedule: secureRandom,
              mayCall,
              drawsOnly: (at) => keeper.isRedrawing(at),
              rate,
              epochMs,
              stayForMs,
            })
          : new InteractivePacer({
              shapeAt,
              mayCall,
              runsAllowed: () => options.runs !== false && !carrier.runsRefused,
            });
      this.#running = { profile, relays, keeper, carrier, pacer, startedAt: Date.now(), rate: rate ?? 1 };
      this.#arm();
      return { profile, directory: keeper.directory };
    } catch (error) {
      keeper.close();
      await relays.destroy();
      throw error;
    }
  }

  async open(handle: number, options: Omit<ClientCallOptions, 'id'>): Promise<void> {
    const { profile, pacer, keeper, rate } = this.#state;
    if (this.#refusal) throw this.#refusal;
    if (profile === 'cover' && options.expect === 'tunnel') {
      throw new TacetError(
        'PROFILE_REFUSED',
        'A tunnel shows when events arrive, so it needs the interactive profile.',
      );
    }
    const slots = profile === 'cover' ? Math.floor((ROUND_MS * rate) / keeper.at(now()).cell.tickMs) : Infinity;
    const most = Math.min(MAX_CALLS[profile], slots);
    if (this.#calls.size >= most) {
      throw new TacetError('TOO_MANY_CALLS', `A client keeps at most ${most} calls open to one gateway.`);
    }
    const call = new ClientCall({ ...options, id: randomBytes(CALL_ID_BYTES) });
    this.#calls.set(handle, call);
    pacer.add(call);
    this.#news();
  }

  async read(handle: number): Promise<Progress> {
    const call = this.#calls.get(handle);
    if (!call) throw aborted();
    for (;;) {
      const unread = this.#unread.get(call) ?? call.read();
      const parts = unread.splice(0, READ_PIECES);
      // More may have come while these were handed over, so the outcome waits for a read that leaves nothing behind.
      const outcome = this.#unread.delete(call) || unread.length > 0 ? undefined : call.outcome;
      if (unread.length > 0) this.#unread.set(call, unread);
      if (outcome) this.#calls.delete(handle);
      if (outcome || parts.length > 0) {
        this.#news();
        const error = outcome?.error && { code: outcome.error.code, message: outcome.error.message };
        return { bytes: concat(parts), done: outcome !== undefined, error };
      }
      await new Promise<void>((resolve) => {
        call.onProgress = resolve;
      });
    }
  }

  async abort(handle: number): Promise<void> {
    this.#calls.get(handle)?.abort(aborted());
    this.#calls.delete(handle);
    this.#news();
  }

  async status(): Promise<LinkStatus> {
    const { profile, relays, carrier, pacer, startedAt } = this.#state;
    const { cellsSent, cellsLost } = carrier;
    return { profile, relay: relays.current.url.href, startedAt, cellsSent, cellsLost, openCalls: pacer.openCalls };
  }

  async close(): Promise<void> {
    const { profile, pacer } = this.#state;
    this.#refuse(linkClosed());
    pacer.close(now());
    if (profile === 'interactive') setTimeout(() => void this.destroy(), GOODBYE_MS).unref();
    this.#arm();
  }

  destroy(): Promise<void> {
    this.#stopped ??= (async (): Promise<void> => {
      const { keeper, carrier, relays } = this.#state;
      clearTimeout(this.#timer);
      keeper.close();
      // Set before anything below can report news and arm the timer again.
      await Promise.resolve();
      this.#refuse(linkClosed());
      carrier.cutRuns();
      await relays.destroy();
      this.#events.stopped();
    })();
    return this.#stopped;
  }

  get #state(): Running {
    return this.#running as Running;
  }

  #directoryChanged(directory: Directory): void {
    if (!this.#running) return;
    if (directory.minProfile === 'cover' && this.#running.profile !== 'cover') this.#refuse(needsCover());
    this.#events.directory(directory);
  }

  /** Fails the open calls, and any that follow. Cover goes on. */
  #refuse(error: TacetError): void {
    this.#refusal ??= error;
    this.#failCalls(error);
  }

  #failCalls(error: TacetError): void {
    for (const call of this.#calls.values()) call.abort(call.started ? outcomeUnknown(error.message) : error);
  }

  /** Under `cover` nothing that happens to a call touches the timer. */
  #news(): void {
    const { profile, pacer } = this.#state;
    if (profile === 'interactive' || pacer.stopped) this.#arm();
  }

  #arm(): void {
    if (this.#stopped) return;
    const { pacer, carrier, profile } = this.#state;
    if (pacer.stopped && (profile === 'interactive' || carrier.idle)) {
      void this.destroy();
      return;
    }
    const at = pacer.nextAt(now());
    if (at === this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = at;
    if (at === undefined) return;
    // Early enough to make and seal the cell before its instant.
    const leadMs = this.#ownThread ? 2 * TIMER_SLACK_MS : 0;
    this.#timer = setTimeout(() => this.#fire(at), Math.max(0, at - now() - leadMs));
  }

  #fire(at: number): void {
    const { pacer, carrier } = this.#state;
    this.#timerAt = undefined;
    const time = Math.max(at, now());
    const sends = pacer.fire(time).map((emission) => carrier.prepare(emission, time));
    if (this.#ownThread) block(Math.min(at - now(), 4 * TIMER_SLACK_MS));
    for (const send of sends) send();
    this.#arm();
  }
}

const aborted = (): TacetError => new TacetError('CALL_ABORTED', 'The call was aborted.');
const needsCover = (): TacetError =>
  new TacetError('PROFILE_REFUSED', 'This gateway requires the cover profile. Use --profile cover.');
