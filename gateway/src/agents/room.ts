import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';

/** An answer or event up to this size is read without asking. */
export const SMALL_BYTES = 1024 * 1024;
export const ROOM_BYTES = 256 * 1024 * 1024;

/** One call's share of a `Room`. It holds one answer or event at a time. */
export interface Seat {
  /** Told how much of a piece has been read. Resolves when more may be. */
  reading(bytes: number): Promise<void>;
  /** The piece is whole, and this much of it waits for the caller. */
  holding(bytes: number): void;
  /** The piece has gone to the caller, or the call is over. */
  leave(): void;
}

/**
 * Bounds the memory of one agent's large answers, each of which is parsed whole and then kept until its caller has it.
 * One that finds no room waits in the agent's socket. One that does is given room for the largest, so it can finish.
 */
export class Room {
  readonly #waiting = new Set<() => void>();
  #free: number;

  constructor(bytes: number = ROOM_BYTES) {
    this.#free = bytes;
  }

  seat(signal: AbortSignal): Seat {
    let held = 0;
    const hold = (bytes: number): void => {
      this.#free += held - bytes;
      held = bytes;
      this.#admit();
    };
    let giveUp: (() => void) | undefined;
    const leave = (): void => hold(0);
    signal.addEventListener('abort', () => {
      giveUp?.();
      leave();
    });
    return {
      reading: async (bytes) => {
        if (bytes <= SMALL_BYTES || held > 0) return;
        await new Promise<void>((resolve, reject) => {
          const enter = (): void => {
            this.#free -= Limits.replyBytes - held;
            held = Limits.replyBytes;
            resolve();
          };
          giveUp = (): void => {
            this.#waiting.delete(enter);
            reject(new TacetError('ABORTED', 'The call was given up before the agent had finished.'));
          };
          if (signal.aborted) return giveUp();
          this.#waiting.add(enter);
          this.#admit();
        });
      },
      holding: (bytes) => hold(Math.min(bytes, held)),
      leave,
    };
  }

  #admit(): void {
    for (const enter of this.#waiting) {
      if (this.#free <= 0) return;
      this.#waiting.delete(enter);
      enter();
    }
  }
}
