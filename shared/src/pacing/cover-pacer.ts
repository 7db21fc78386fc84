import type { ClientCall } from '../call/index.ts';
import { CELL_LIMITS, type CellShape } from '../directory/index.ts';
import { capacityOf, type Emission, isResting, KEEP_ALIVE_MS, MAILBOX_POLL_MS, type Pacer } from './pacer.ts';
import type { Random } from './random.ts';

export const EPOCH_MS = 60_000;

/** After a stall this long, such as a suspended machine, the missed slots are skipped and not sent in a heap. */
const CATCH_UP_MS = 1000;
/** The next slot is further away than this only if the clock has been set back. */
const SET_BACK_MS = 2 * CELL_LIMITS.tickMs.max;

export interface CoverOptions {
  readonly now: number;
  shapeAt(now: number): CellShape;
  /** For the instants. Nothing else draws from it, so they cannot depend on the calls. */
  readonly schedule: Random;
  /** For which call gets a slot. */
  readonly choice: Random;
  readonly rate?: number | undefined;
  readonly epochMs?: number | undefined;
  readonly stayForMs?: number | undefined;
}

/** One cell in every slot of the clock, at a random instant, whatever there is to say and whatever came back. */
export class CoverPacer implements Pacer {
  readonly #options: CoverOptions;
  readonly #calls = new Set<ClientCall>();
  #origin: number;
  #tookUpkeep = false;
  #end = Number.POSITIVE_INFINITY;
  #slot: { start: number; end: number; at: number };

  constructor(options: CoverOptions) {
    this.#options = options;
    this.#slot = this.#slotFrom(options.now);
    this.#origin = this.#slot.start;
    if (options.stayForMs !== undefined) this.close(this.#origin + options.stayForMs);
  }

  add(call: ClientCall): void {
    this.#calls.add(call);
  }

  get openCalls(): number {
    return [...this.#calls].filter((call) => !call.outcome).length;
  }

  get stopped(): boolean {
    return this.#slot.start >= this.#end;
  }

  nextAt(now?: number): number | undefined {
    if (now !== undefined && this.#slot.start - now > SET_BACK_MS) {
      // Waiting for the clock to catch up would stop the cover. The lifetime keeps its length.
      const slot = this.#slotFrom(now);
      this.#origin += slot.start - this.#slot.start;
      this.#end += slot.start - this.#slot.start;
      this.#slot = slot;
    }
    return this.stopped ? undefined : this.#slot.at;
  }

  /** Runs on to a whole number of epochs. A lifetime that is already fixed stays. */
  close(now: number): void {
    if (Number.isFinite(this.#end)) return;
    const epochMs = this.#options.epochMs ?? EPOCH_MS;
    this.#end = this.#origin + Math.max(1, Math.ceil((now - this.#origin) / epochMs)) * epochMs;
  }

  fire(now: number): Emission[] {
    if (now - this.#slot.end > CATCH_UP_MS) this.#slot = this.#slotFrom(now);
    const emissions: Emission[] = [];
    while (!this.stopped && this.#slot.at <= now) {
      emissions.push({ carrier: 'cell', flight: this.#choose(now)?.cell(capacityOf(this.#options.shapeAt(now)), now) });
      this.#slot = this.#slotFrom(this.#slot.end);
    }
    return emissions;
  }

  /** The first slot that starts at or after `time`. Every client of a gateway divides the clock the same way. */
  #slotFrom(time: number): { start: number; end: number; at: number } {
    const { shapeAt, rate = 1, schedule } = this.#options;
    const { tickMs } = shapeAt(time);
    const tick = Math.floor(time / tickMs) * tickMs;
    const edge = (index: number): number => tick + Math.floor((index * tickMs) / rate);
    let index = 0;
    while (edge(index) < time) index++;
    const [start, end] = [edge(index), edge(index + 1)];
    return { start, end, at: start + schedule() * (end - start) };
  }

  #choose(now: number): ClientCall | undefined {
    const queues: Record<'send' | 'poll' | 'close', ClientCall[]> = { send: [], poll: [], close: [] };
    let overdue: ClientCall | undefined;
    for (const call of this.#calls) {
      call.expire(now);
      const { need } = call;
      // Negative once the clock has been set back.
      const quietMs = Math.abs(now - call.lastSentAt);
      if (need === 'done') {
        this.#calls.delete(call);
        continue;
      }
      if (call.started && quietMs > KEEP_ALIVE_MS && call.lastSentAt < (overdue?.lastSentAt ?? Infinity))
        overdue = call;
      if (need === 'poll' && isResting(call, now) && quietMs < MAILBOX_POLL_MS) continue;
      if (need !== 'wait') queues[need].push(call);
    }
    // Keep-alives and mailboxes never take two slots in a row from a call that someone is waiting for.
    const awaited = queues.send.length > 0 ? queues.send : queues.poll.filter((call) => call.expect !== 'mailbox');
    if (this.#tookUpkeep && awaited.length > 0) {
      this.#tookUpkeep = false;
      return this.#draw(awaited, now);
    }
    const call = overdue ?? this.#draw(Object.values(queues).find((queue) => queue.length > 0) ?? [], now);
    this.#tookUpkeep = call !== undefined && (call === overdue || !awaited.includes(call));
    return call;
  }

  #draw(calls: readonly ClientCall[], now: number): ClientCall | undefined {
    // A stream that has long been silent yields to one that is moving, but never wholly.
    const weights = calls.map((call) =>
      call.need !== 'poll' || call.expect === 'mailbox'
        ? 1
        : 1 / (1 + Math.min(Math.abs(now - call.activeAt), 10_000) / 1000),
    );
    let left = this.#options.choice() * weights.reduce((sum, weight) => sum + weight, 0);
    return (
      calls.find((_, index) => {
        left -= weights[index] ?? 0;
        return left < 0;
      }) ?? calls.at(-1)
    );
  }
}
