import type { ClientCall } from '../call/index.ts';
import { isResting, KEEP_ALIVE_MS, MAILBOX_POLL_MS } from './timing.ts';

/** A call that has been given this many cells is a large one, and all large ones rank alike. */
const SMALL_CALL_CELLS = 32;
/** Half the time after which a gateway drops a silent call. Calls unheard for longer get every other cell. */
const NEGLECTED_MS = 60_000;
/** Telling the gateway that a call is over waits this long for a cell that nothing else wants. */
const CLOSE_WAIT_MS = 5000;

interface QueuedCall {
  readonly call: ClientCall;
  cells: number;
  /** When it was last given a cell, or first asked for one. */
  servedAt: number | undefined;
}

/**
 * Shares a stream of cells among open calls. Of every four cells:
 * - two go to a call with bytes to move, the one that has had the fewest, so a small call passes a large one;
 * - one goes to a call that waits for its agent, by preference one that moved lately;
 * - one goes to whichever call has gone longest without, so none starves.
 * A cell that its own group does not want goes to the others.
 */
export class CallQueue {
  readonly #entries = new Set<QueuedCall>();
  #turn = 0;

  add(call: ClientCall): void {
    this.#entries.add({ call, cells: 0, servedAt: undefined });
  }

  get open(): number {
    return this.calls.filter((call) => !call.outcome).length;
  }

  get calls(): ClientCall[] {
    return [...this.#entries].map(({ call }) => call);
  }

  clear(): void {
    this.#entries.clear();
  }

  /** The call that gets this cell, if any of the eligible ones wants it. */
  next(now: number, eligible: (call: ClientCall) => boolean = () => true): ClientCall | undefined {
    // Absolute, since the clock may have been set back.
    const since = (time = now): number => Math.abs(now - time);
    const moving: QueuedCall[] = [];
    const waiting: QueuedCall[] = [];
    const closing: QueuedCall[] = [];
    for (const entry of this.#entries) {
      const { call } = entry;
      call.expire(now);
      entry.servedAt ??= now;
      const { need } = call;
      if (need === 'done') this.#entries.delete(entry);
      else if (!eligible(call)) continue;
      else if (need === 'close') closing.push(entry);
      else if (need === 'send' || (need === 'poll' && call.backlog)) moving.push(entry);
      else if (since(entry.servedAt) >= restMs(call, now)) waiting.push(entry);
    }
    const longest = (entries: QueuedCall[]): QueuedCall | undefined =>
      highest(entries, ({ servedAt }) => since(servedAt));
    const smallest = (): QueuedCall | undefined =>
      highest(moving, ({ cells, servedAt }) => -Math.min(cells, SMALL_CALL_CELLS) - 1 / (2 + since(servedAt)));
    const liveliest = (): QueuedCall | undefined =>
      highest(waiting, ({ call, servedAt }) => since(servedAt) / (1000 + since(call.activeAt)) ** 2);

    const oldest = longest([...moving, ...waiting, ...closing.filter((each) => since(each.servedAt) > CLOSE_WAIT_MS)]);
    const turn = this.#turn % 4;
    let chosen: QueuedCall | undefined;
    if (turn === 3 || (turn === 1 && since(oldest?.servedAt) > NEGLECTED_MS)) chosen = oldest;
    else chosen = turn === 1 ? (liveliest() ?? smallest()) : (smallest() ?? liveliest());
    chosen ??= longest(closing);
    if (!chosen) return undefined;
    this.#turn++;
    chosen.cells++;
    chosen.servedAt = now;
    return chosen.call;
  }
}

/** How long a call with nothing to move goes without a cell, even if there are cells to spare. */
function restMs(call: ClientCall, now: number): number {
  if (call.need === 'wait') return KEEP_ALIVE_MS;
  return isResting(call, now) ? MAILBOX_POLL_MS : 0;
}

function highest(entries: readonly QueuedCall[], score: (entry: QueuedCall) => number): QueuedCall | undefined {
  let best: { entry: QueuedCall; score: number } | undefined;
  for (const entry of entries) {
    const own = score(entry);
    if (!best || own > best.score) best = { entry, score: own };
  }
  return best?.entry;
}
