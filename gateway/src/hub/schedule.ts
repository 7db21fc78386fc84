import type { Random } from '@tacet/shared/pacing';

/** A link's cells in each tick, unless its settings say otherwise. */
export const LINK_RATE = { least: 8, most: 512 };
/** Leaves room for the slowest link's queue and a gateway with the same tick, whatever that is. */
export const defaultHoldMs = (tickMs: number): number => tickMs + 35;

/** A link is given this many times what its busiest second asked for, so that its queue stays short. */
const HEADROOM = 2;
/** After a stall this long the missed slots are skipped, and not sent in a heap. */
const CATCH_UP_MS = 50;

export interface ScheduleSettings {
  /** Slots in each tick: the least, and the most. */
  readonly rate: number;
  readonly maxRate: number;
  readonly epochMs: number;
}

/**
 * When cells leave on one link from the hub to a gateway. Within an epoch no load moves a slot. Between epochs the
 * rate follows the load in powers of two, so an observer of the link learns one rough figure for each epoch.
 */
export class LinkSchedule {
  /** Slots in each tick, for this epoch. */
  rate: number;
  /** The next slot. */
  at: number;
  settings: ScheduleSettings;
  readonly #random: Random;
  #epochEndsAt: number;
  #second = { index: 0, cells: 0 };
  #busiest = 0;

  /** Nothing else may use `random`. */
  constructor(settings: ScheduleSettings, random: Random, now: number) {
    this.settings = settings;
    this.#random = random;
    this.rate = settings.rate;
    this.at = now;
    this.#epochEndsAt = now + settings.epochMs;
  }

  /** Counts a real cell that wants a slot, whether or not it will get one. */
  count(now: number): void {
    const index = Math.floor(now / 1000);
    if (index !== this.#second.index) this.#second = { index, cells: 0 };
    this.#busiest = Math.max(this.#busiest, ++this.#second.cells);
  }

  /** Moves on from the slot at `at`. */
  advance(now: number, tickMs: number): void {
    if (now - this.at > CATCH_UP_MS) this.at = now;
    if (this.at >= this.#epochEndsAt) {
      const { rate: least, maxRate, epochMs } = this.settings;
      const wanted = (HEADROOM * this.#busiest * tickMs) / 1000;
      const fitting = least * 2 ** Math.max(0, Math.ceil(Math.log2(wanted / least)));
      // It falls by halves, so that a crowd's pause does not leave the next burst without room.
      this.rate = Math.min(maxRate, Math.max(fitting, this.rate / 2));
      this.#busiest = 0;
      this.#epochEndsAt += epochMs * Math.floor(1 + (this.at - this.#epochEndsAt) / epochMs);
    }
    this.at += ((0.5 + this.#random()) * tickMs) / this.rate;
  }
}
