import { preciseClock } from '@tacet/runtime/clock';
import { secureRandom } from '@tacet/shared/pacing';
import type { FrameSender } from './crossing.ts';
import { CellEngine } from './engine.ts';
import type { EdgeContext } from './protocol.ts';
import type { Outer } from './refusals.ts';
import { collectBare } from './streams.ts';

/** Serves `message/ohttp-req`: the cell engine on the real clock, and standard requests where the gateway takes them. */
export class Cells {
  readonly #context: EdgeContext;
  readonly #engine: CellEngine;

  constructor(context: EdgeContext, frames: FrameSender) {
    const { keys, minProfile, holdMs, stats } = context;
    const backlog = new Backlog();
    this.#context = context;
    this.#engine = new CellEngine({
      clock: preciseClock,
      random: secureRandom,
      minProfile,
      holdMs,
      stats,
      keyOf: (keyId) => keys.find(keyId),
      sheds: (bytes) => backlog.sheds(bytes),
      askHeld: (frame, answer) => frames.ask(frame, answer),
    });
  }

  get held(): number {
    return this.#engine.held;
  }

  /** Calls `reply` once. `gone` tells a standard request when its sender has left. */
  serve(request: Uint8Array, reply: (outer: Outer) => void, gone?: () => AbortSignal): void {
    const standard = this.#engine.serve(request, reply);
    if (!standard) return;
    void collectBare(this.#context, standard, gone?.()).then((plaintext) =>
      reply({ status: 200, body: standard.respond(plaintext) }),
    );
  }
}

/** A turn of the event loop that reads less than this has emptied its sockets: any TCP window holds more. */
const LIGHT_TURN_BYTES = 32 * 1024;
/** Cells that are opened without catching up: about 100 ms of work, so that a pause for garbage collection sheds none. */
const MAX_BEHIND = 768;
/** If even shedding never catches up, `MAX_BEHIND` in every this many are still served. */
const ROUND = 8192;

/**
 * Tells when cells are queueing in the kernel or at their sender, where they cannot be counted. One turn's worth is no
 * measure of that, since a turn reads only as much as the kernel's receive window holds.
 */
export class Backlog {
  #cells = 0;
  #turnBytes = 0;

  /** Counts a cell, and says whether to shed it. */
  sheds(bytes: number): boolean {
    if (this.#cells === 0) setImmediate(this.#endTurn);
    this.#turnBytes += bytes;
    return this.#cells++ % ROUND >= MAX_BEHIND;
  }

  readonly #endTurn = (): void => {
    if (this.#turnBytes < LIGHT_TURN_BYTES) this.#cells = 0;
    else setImmediate(this.#endTurn);
    this.#turnBytes = 0;
  };
}
