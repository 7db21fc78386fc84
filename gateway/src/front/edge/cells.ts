import { preciseClock, steadyNow } from '@tacet/runtime/clock';
import { cellCapacity, NO_BYTES } from '@tacet/shared/call';
import { secureRandom } from '@tacet/shared/pacing';
import { Backlog } from './backlog.ts';
import { collectBare } from './bare.ts';
import type { EdgeContext } from './context.ts';
import type { FrameSender } from './crossing.ts';
import { CellEngine } from './engine.ts';
import type { Outer } from './refusals.ts';

/** Prompt frames with the core. Past this a frame is dropped, and its cell gets an empty reply. */
const MAX_PROMPT = 16_384;

/** Serves `message/ohttp-req`: the cell engine on the real clock, and standard requests where the gateway takes them. */
export class Cells {
  readonly #context: EdgeContext;
  readonly #engine: CellEngine;
  #prompt = 0;

  constructor(context: EdgeContext, frames: FrameSender) {
    const { keys, core, minProfile, stats } = context;
    const backlog = new Backlog();
    this.#context = context;
    this.#engine = new CellEngine({
      clock: preciseClock,
      random: secureRandom,
      minProfile,
      stats,
      keyOf: (keyId) => keys.find(keyId),
      sheds: (bytes) => backlog.sheds(bytes),
      askHeld: (frame, answer) => frames.ask(frame, answer),
      askPrompt: async ({ frame, cell, until }, answer) => {
        if (this.#prompt >= MAX_PROMPT) return answer(NO_BYTES);
        this.#prompt++;
        const ask = { capacity: cellCapacity('down', cell.down), until: Date.now() + until - steadyNow() };
        // A copy, since a view would be cloned with all of the memory behind it.
        answer(await core.ask({ ...ask, frame: new Uint8Array(frame), mode: 'prompt' }));
        this.#prompt--;
      },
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
