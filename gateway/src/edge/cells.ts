import {
  cellCapacity,
  decodeCell,
  encodeCell,
  encodeReplyFrame,
  isCell,
  isPrompt,
  NO_BYTES,
  refusal,
} from '@tacet/shared/call';
import type { OpenedRequest } from '@tacet/shared/ohttp';
import { BEAT_MS, DRAW_AHEAD_MS, replyDelay, secureRandom } from '@tacet/shared/pacing';
import { Backlog } from './backlog.ts';
import { collectBare } from './bare.ts';
import type { EdgeContext } from './context.ts';
import type { CellKey } from './keys.ts';
import { LATENESS_MS } from './protocol.ts';
import { type Outer, Refusal, refusalFor } from './refusals.ts';
import { Wheel } from './wheel.ts';

const MAX_HELD = 20_000;
/** Frames with the core. Past this a frame is dropped, and its cell gets an empty reply like any other. */
const MAX_ASKS = 16_384;

const MALFORMED = encodeReplyFrame(refusal({ code: 'MALFORMED', message: 'The cell is malformed.' }));
const NOT_A_CELL = encodeReplyFrame(
  refusal({ code: 'PROFILE_REFUSED', message: 'This gateway takes only tacet cells.' }),
);

type Reply = (outer: Outer) => void;

/** Serves `message/ohttp-req`: cells, and standard requests where the gateway takes them. */
export class Cells {
  readonly #context: EdgeContext;
  readonly #wheel = new Wheel();
  readonly #backlog = new Backlog();
  #asks = 0;

  constructor(context: EdgeContext) {
    this.#context = context;
  }

  get held(): number {
    return this.#wheel.size;
  }

  /** Calls `reply` once. `gone` tells a standard request when its sender has left. */
  serve(request: Uint8Array, reply: Reply, gone?: () => AbortSignal): void {
    const { keys, minProfile, stats } = this.#context;
    const arrivedAt = performance.now();
    this.#wheel.turn(arrivedAt);
    const period = keys.find(request[0]);
    const sized = request.length === period?.cell.up;
    if (!period || (!sized && minProfile !== 'bare')) {
      stats.refused++;
      reply(period ? Refusal.size : request.length === 0 ? Refusal.malformed : Refusal.key);
      return;
    }
    if (this.#backlog.sheds(request.length) || this.#wheel.size >= MAX_HELD) {
      stats.shed++;
      reply(Refusal.overloaded);
      return;
    }
    // Drawn before the cell is opened, so the delay cannot depend on what it holds.
    const releaseAt = Wheel.instant(arrivedAt + replyDelay(period.cell.tickMs, secureRandom));
    let opened: OpenedRequest;
    try {
      opened = period.key.open(request);
    } catch (error) {
      stats.refused++;
      reply(refusalFor(error));
      return;
    }
    if (minProfile === 'bare' && !(sized && isCell('up', opened.plaintext))) {
      void collectBare(this.#context, opened, gone?.()).then((plaintext) =>
        reply({ status: 200, body: opened.respond(plaintext) }),
      );
    } else {
      this.#hold(opened, period, releaseAt, reply);
    }
  }

  /** From here on every outcome is one reply cell, which leaves at `releaseAt` with whatever is ready. */
  #hold(opened: OpenedRequest, { cell }: CellKey, releaseAt: number, reply: Reply): void {
    const { core, minProfile, stats } = this.#context;
    let { frame, answer } = unpack(opened.plaintext);
    const seal = (): Outer => ({
      status: 200,
      body: opened.respond(encodeCell('down', answer, cell.down - opened.responseOverhead)),
    });
    let sealed: Outer | undefined;
    const prompt = minProfile !== 'cover' && isPrompt(frame);
    const asks = frame.length > 0 && this.#asks < MAX_ASKS;
    if (asks) {
      this.#asks++;
      const until = Date.now() + Math.floor(releaseAt - performance.now()) - (prompt ? 0 : DRAW_AHEAD_MS);
      const capacity = cellCapacity('down', cell.down);
      // A copy, since a view would be cloned with all of the memory behind it.
      void core
        .ask({ frame: new Uint8Array(frame), capacity, until, mode: prompt ? 'prompt' : 'held' })
        .then((ready) => {
          this.#asks--;
          answer = ready;
          if (prompt) setTimeout(reply, BEAT_MS - (Date.now() % BEAT_MS), seal());
        });
    }
    if (asks && prompt) return;
    this.#wheel.hold(releaseAt, {
      prepare: () => {
        sealed = seal();
      },
      release: (lateMs) => {
        stats.replies++;
        for (let index = 0; lateMs > (LATENESS_MS[index] ?? lateMs); index++)
          stats.late[index] = (stats.late[index] ?? 0) + 1;
        if (sealed) reply(sealed);
      },
    });
  }
}

/** A cell's frame, or the answer that it gets for having none. */
function unpack(plaintext: Uint8Array): { frame: Uint8Array; answer: Uint8Array } {
  try {
    return { frame: decodeCell('up', plaintext), answer: NO_BYTES };
  } catch {
    return { frame: NO_BYTES, answer: isCell('up', plaintext) ? MALFORMED : NOT_A_CELL };
  }
}
