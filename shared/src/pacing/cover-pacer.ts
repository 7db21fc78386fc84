import type { ClientCall } from '../call/index.ts';
import type { CellShape } from '../directory/index.ts';
import {
  capacityOf,
  type Emission,
  isResting,
  KEEP_ALIVE_MS,
  MAILBOX_POLL_MS,
  type Pacer,
  type Random,
} from './pacer.ts';

export const EPOCH_MS = 60_000;

/** After a stall this long, such as a suspended machine, the missed slots are skipped and not sent in a heap. */
const CATCH_UP_MS = 1000;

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
  readonly #origin: number;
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

  nextAt(): number | undefined {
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
    const queues: Record<'overdue' | 'send' | 'poll' | 'close', ClientCall[]> = {
      overdue: [],
      send: [],
      poll: [],
      close: [],
    };
    for (const call of this.#calls) {
      call.expire(now);
      const { need } = call;
      const quietMs = now - call.lastSentAt;
      if (need === 'done') this.#calls.delete(call);
      else if (call.started && quietMs > KEEP_ALIVE_MS) queues.overdue.push(call);
      else if (need === 'poll' && isResting(call, now) && quietMs < MAILBOX_POLL_MS) continue;
      else if (need !== 'wait') queues[need].push(call);
    }
    const calls = Object.values(queues).find((queue) => queue.length > 0) ?? [];
    // A stream that has long been silent yields to one that is moving, but never wholly.
    const weights = calls.map((call) =>
      call.need !== 'poll' || call.expect === 'mailbox' ? 1 : 1 / (1 + Math.min(now - call.activeAt, 10_000) / 1000),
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
