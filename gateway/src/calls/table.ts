import { faultOf, type Logger } from '@tacet/runtime/log';
import { concat, encodeVarint } from '@tacet/shared/bytes';
import type { Opening, Operation } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { type CallHost, LiveCall } from './live-call.ts';
import { callName, type Markers } from './markers.ts';
import type { Route } from './service.ts';
import { CallTelemetry } from './telemetry.ts';

/** All requests and replies that one node buffers. */
const BUDGET_BYTES = 128 * 1024 * 1024;
/** First frames being decided. New calls cost the most, so this keeps turns of the event loop short under overload. */
const MAX_ADMITTING = 128;
/** A call with no frame for this long is dropped. Clients send one at least every 20 s. */
const IDLE_MS = 120_000;
/** The same for a request that is not whole, once half the budget or of its operation's calls is taken. */
const CROWDED_IDLE_MS = 30_000;
/** In a fleet, other nodes find a call by its marker, so a long call's marker is kept this far ahead. */
const MARKER_LEAD_MS = 5 * 60_000;
const SWEEP_MS = 5000;

export interface TableOptions {
  readonly routes: Readonly<Record<Operation, Route>>;
  readonly markers: Markers;
  readonly fleet: boolean;
  readonly logger: Logger;
}

/** The call if this node took it on, or else the node that did. */
export type Placement = { readonly call: LiveCall } | { readonly holder: string };

/** The calls that this node holds, and the one way in: admitted, then marked, and only then buffered. */
export class CallTable implements CallHost {
  readonly #options: TableOptions;
  readonly #calls = new Map<string, { call: LiveCall; markedUntil: number }>();
  readonly #opening = new Map<string, Promise<Placement>>();
  readonly #counts = new Map<Operation, number>();
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  readonly #telemetry = new CallTelemetry();
  #held = 0;
  #closed = false;

  constructor(options: TableOptions) {
    this.#options = options;
  }

  get heldBytes(): number {
    return this.#held;
  }

  get overBudget(): boolean {
    return this.#held > BUDGET_BYTES;
  }

  charge(bytes: number): void {
    this.#held += bytes;
  }

  explain(error: unknown): TacetError {
    if (error instanceof TacetError) return error;
    this.#options.logger.error(faultOf(error), 'A call failed inside the gateway');
    return new TacetError('INTERNAL', 'The call failed inside the gateway.');
  }

  calls(): LiveCall[] {
    return Array.from(this.#calls.values(), ({ call }) => call);
  }

  get size(): number {
    return this.#calls.size;
  }

  /** Whether any first frame is still being decided. */
  get admitting(): boolean {
    return this.#opening.size > 0;
  }

  /** Whether new calls come faster than they can be decided. */
  get swamped(): boolean {
    return this.#opening.size >= MAX_ADMITTING;
  }

  find(name: string): LiveCall | undefined {
    return this.#calls.get(name)?.call;
  }

  /** The admission of this call, if one is under way. */
  admission(name: string): Promise<Placement> | undefined {
    return this.#opening.get(name);
  }

  /** Rejects with the refusal. The caller has checked that the call is neither here nor being admitted. */
  open(callId: Uint8Array, opening: Opening, markUntil: number): Promise<Placement> {
    const name = callName(callId);
    const placement = this.#admit(name, callId, opening, markUntil).finally(() => this.#opening.delete(name));
    this.#opening.set(name, placement);
    return placement;
  }

  drop(name: string): void {
    const call = this.find(name);
    if (!call) return;
    this.#calls.delete(name);
    this.#count(call.opening.operation, -1);
    call.drop();
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#sweeper);
    for (const name of this.#calls.keys()) this.drop(name);
  }

  async #admit(name: string, callId: Uint8Array, opening: Opening, markUntil: number): Promise<Placement> {
    const { routes, markers } = this.#options;
    const { operation } = opening;
    const route = routes[operation];
    const openedAt = Date.now();
    let call: LiveCall | undefined;
    try {
      if (this.#count(operation, 1) > route.maxOpen || this.overBudget) {
        throw new TacetError('OVERLOADED', 'The gateway has no room for another call now. Try again shortly.');
      }
      if (opening.length > route.maxBytes) {
        throw new TacetError('TOO_LARGE', `The request is over the limit of ${route.maxBytes} bytes.`);
      }
      // With the minute, or a token could be spent again on the same id once its marker has expired.
      await route.admit(opening, concat([callId, encodeVarint(opening.minute)]));
      const holder = await markers.take(name, markUntil);
      if (holder || this.#closed) return { holder: holder ?? markers.node };
      call = new LiveCall(opening, openedAt, this.#telemetry.traced(route.handle), this);
      this.#calls.set(name, { call, markedUntil: markUntil });
      this.#telemetry.opened(operation, 'admitted');
      return { call };
    } catch (error) {
      const refusal = this.explain(error);
      this.#telemetry.opened(operation, refusal.code);
      throw refusal;
    } finally {
      if (!call) this.#count(operation, -1);
    }
  }

  #count(operation: Operation, change: number): number {
    const count = (this.#counts.get(operation) ?? 0) + change;
    this.#counts.set(operation, count);
    return count;
  }

  #idleMs({ requestComplete, opening: { operation } }: LiveCall): number {
    const crowded =
      this.#held > BUDGET_BYTES / 2 || this.#count(operation, 0) > this.#options.routes[operation].maxOpen / 2;
    return crowded && !requestComplete ? CROWDED_IDLE_MS : IDLE_MS;
  }

  #sweep(): void {
    const now = Date.now();
    for (const [name, entry] of this.#calls) {
      if (now - entry.call.touchedAt > this.#idleMs(entry.call)) this.drop(name);
      else if (this.#options.fleet && entry.markedUntil - now < MARKER_LEAD_MS / 2) {
        this.#options.markers.extend(name, now + MARKER_LEAD_MS).then(
          () => Object.assign(entry, { markedUntil: now + MARKER_LEAD_MS }),
          // The store is down, and the next sweep tries again.
          () => {},
        );
      }
    }
  }
}
