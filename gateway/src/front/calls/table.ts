import { Budget, SMALL_BYTES } from '@tacet/runtime/limits';
import { faultOf, type Logger } from '@tacet/runtime/log';
import { type Opening, type Operation, outcomeUnknown } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Admission, Handler } from '../../service.ts';
import { CallTelemetry } from '../telemetry.ts';
import { LiveCall } from './live-call.ts';
import type { Markers } from './markers.ts';

const MiB = 1024 * 1024;
/** The requests and replies that one node holds: for calls that pay, and apart from them for those that do not. */
const BUDGET_BYTES = { paid: 256 * MiB, free: 64 * MiB };
/** A call with no frame for this long is dropped. A full lane gives each call a cell a minute, and loses some. */
const SILENT_MS = 10 * 60_000;
/** When others need its room, a call is dropped once its caller has been silent, or has moved no byte, for this long. */
const STALLED_MS = 2 * 60_000;
/** The same for the place of a call whose request is not whole, which has cost its caller little and cannot have run. */
const UNFINISHED_MS = 5000;
/** An agent may have this many calls open even when others have taken all the places. */
const PLACES_FOR_EACH_AGENT = 64;
/** In a fleet, other nodes find a call by its marker, so a long call's marker is kept this far ahead. */
const MARKER_LEAD_MS = 5 * 60_000;
const SWEEP_MS = 5000;

/** How the gateway treats one operation. */
export interface OperationRules {
  readonly admit: Admission;
  readonly handle: Handler;
  /** The longest up stream. */
  readonly maxBytes: number;
  /** Calls of this operation that one node holds at a time. */
  readonly maxOpen: number;
  /** Set if it takes no token. It then has memory apart from paying calls, and must be safe to drop and make again. */
  readonly free?: true;
}

export interface TableOptions {
  readonly rules: Readonly<Record<Operation, OperationRules>>;
  readonly markers: Markers;
  readonly fleet: boolean;
  readonly logger: Logger;
  /** Until this time callers may be silent through no fault of theirs, as while they take up new keys. */
  readonly callersBackAt?: () => number;
  readonly budgetBytes?: typeof BUDGET_BYTES;
}

interface Entry {
  readonly name: string;
  readonly call: LiveCall;
  /** What it competes under for a place: its agent if it pays, else its credential. */
  readonly group: string;
  markedUntil: number;
}

/** The open calls of one operation, oldest first. */
interface OpenPlaces {
  readonly all: Set<Entry>;
  readonly groups: Map<string, Set<Entry>>;
}

/** The calls that this node holds. It shares out their places and their memory, and drops those that are in the way. */
export class CallTable {
  readonly rules: TableOptions['rules'];
  readonly telemetry = new CallTelemetry();
  readonly #options: TableOptions;
  readonly #entries = new Map<string, Entry>();
  readonly #places = new Map<Operation, OpenPlaces>();
  readonly #paid: Budget<LiveCall>;
  readonly #free: Budget<LiveCall>;
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  #closed = false;

  constructor(options: TableOptions) {
    const { paid, free } = options.budgetBytes ?? BUDGET_BYTES;
    this.#options = options;
    this.rules = options.rules;
    this.#paid = new Budget(paid);
    this.#free = new Budget(free);
  }

  get heldBytes(): number {
    return this.#paid.used + this.#free.used;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** Whether a small send would be deferred for want of memory or of a place. */
  get full(): boolean {
    return this.#paid.full || (this.#crowded('SendMessage') && !this.#inTheWay('SendMessage'));
  }

  /** What the caller is told of an error. */
  readonly explain = (error: unknown): TacetError => {
    if (error instanceof TacetError) return error;
    this.#options.logger.error(faultOf(error), 'A call failed inside the gateway');
    return new TacetError('INTERNAL', 'The call failed inside the gateway.');
  };

  calls(): LiveCall[] {
    return Array.from(this.#entries.values(), ({ call }) => call);
  }

  find(name: string): LiveCall | undefined {
    return this.#entries.get(name)?.call;
  }

  /** Takes nothing: a first frame has no claim on room until its credential has passed. */
  hasRoomFor({ operation, agent }: Opening): boolean {
    const { free, maxOpen } = this.rules[operation];
    if (free) return true;
    if (this.#paid.full) return false;
    if (!this.#crowded(operation)) return true;
    const { all, groups } = this.#placesOf(operation);
    const fewOfItsOwn = (groups.get(agent)?.size ?? 0) < PLACES_FOR_EACH_AGENT && all.size < 2 * maxOpen;
    return fewOfItsOwn || this.#inTheWay(operation) !== undefined;
  }

  /** Holds a call that has been admitted and marked, unless the table has closed meanwhile. */
  add(name: string, opening: Opening, openedAt: number, markedUntil: number): LiveCall | undefined {
    if (this.#closed) return undefined;
    const { operation, agent, credential } = opening;
    const { free, handle } = this.rules[operation];
    const displaced = this.#crowded(operation) && this.#inTheWay(operation);
    if (displaced) this.drop(displaced.name);
    const host = free
      ? { budget: this.#free, explain: this.explain, onFull: () => this.#shedFree() }
      : { budget: this.#paid, explain: this.explain };
    const call = new LiveCall(opening, openedAt, this.telemetry.traced(handle), host);
    const entry = { name, call, group: free ? Buffer.from(credential).toString('latin1') : agent, markedUntil };
    const { all, groups } = this.#placesOf(operation);
    this.#entries.set(name, entry);
    all.add(entry);
    groups.set(entry.group, (groups.get(entry.group) ?? new Set()).add(entry));
    this.telemetry.opened(operation, 'admitted');
    return call;
  }

  drop(name: string): void {
    const entry = this.#entries.get(name);
    if (!entry) return;
    const { all, groups } = this.#placesOf(entry.call.opening.operation);
    const group = groups.get(entry.group);
    this.#entries.delete(name);
    all.delete(entry);
    if (group?.delete(entry) && group.size === 0) groups.delete(entry.group);
    entry.call.drop(outcomeUnknown('The gateway gave up on this call.'));
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#sweeper);
    for (const name of this.#entries.keys()) this.drop(name);
  }

  #placesOf(operation: Operation): OpenPlaces {
    const places = this.#places.get(operation) ?? { all: new Set(), groups: new Map() };
    this.#places.set(operation, places);
    return places;
  }

  #crowded(operation: Operation): boolean {
    return this.#placesOf(operation).all.size >= this.rules[operation].maxOpen;
  }

  /** The call whose place a new one may take. */
  #inTheWay(operation: Operation): Entry | undefined {
    const { all, groups } = this.#placesOf(operation);
    if (this.rules[operation].free) {
      // These calls are safe to make again, so one always yields: the oldest of the credential that has the most.
      const [oldest] = largest(groups.values(), ({ size }) => size) ?? [];
      return oldest;
    }
    const overdue = ({ call }: Entry): number =>
      call.requestComplete ? this.#since(call.touchedAt) - STALLED_MS : this.#since(call.movedAt) - UNFINISHED_MS;
    return largest(all, overdue);
  }

  /** Drops the largest call that takes no token. Such calls cannot wait for memory, since each reply is read whole. */
  #shedFree(): void {
    const entry = largest(this.#entries.values(), ({ call }) => this.#free.heldBy(call));
    if (entry) this.drop(entry.name);
  }

  #since(time: number): number {
    return Date.now() - Math.max(time, this.#options.callersBackAt?.() ?? 0);
  }

  #sweep(): void {
    const now = Date.now();
    for (const [name, entry] of this.#entries) {
      if (this.#since(entry.call.touchedAt) > SILENT_MS) this.drop(name);
      else if (this.#options.fleet && entry.markedUntil - now < MARKER_LEAD_MS / 2) {
        this.#options.markers.extend(name, now + MARKER_LEAD_MS).then(
          () => Object.assign(entry, { markedUntil: now + MARKER_LEAD_MS }),
          // The store is down, and the next sweep tries again.
          () => {},
        );
      }
    }
    this.#freeMemory(now);
  }

  /** While calls wait for memory, drops those that hold it and do not move, the largest first. */
  #freeMemory(now: number): void {
    const budget = this.#paid;
    const entries = [...this.#entries.values()];
    const uploadWaits = entries.some(({ call }) => now - call.deferredAt < SWEEP_MS);
    const stalled = entries
      .filter(({ call }) => call.holdsUp && this.#since(call.movedAt) > STALLED_MS)
      .filter(({ call }) => budget.heldBy(call) > (budget.full ? 0 : SMALL_BYTES))
      .sort((a, b) => budget.heldBy(b.call) - budget.heldBy(a.call));
    for (const [index, { name }] of stalled.entries()) {
      // An upload asks again by itself, so whether one drop was enough shows only at the next sweep.
      if (budget.contended || budget.full || (uploadWaits && index === 0)) this.drop(name);
    }
  }
}

/** The item with the highest measure, if any is above zero. */
function largest<T>(items: Iterable<T>, measure: (item: T) => number): T | undefined {
  let [best, most]: [T | undefined, number] = [undefined, 0];
  for (const item of items) {
    const value = measure(item);
    if (value > most) [best, most] = [item, value];
  }
  return best;
}
