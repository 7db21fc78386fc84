import { decodeCell, encodeCell, encodeReplyFrame, isCell, NO_BYTES, refusal } from '@tacet/shared/call';
import type { CellShape, Profile } from '@tacet/shared/directory';
import type { OpenedRequest } from '@tacet/shared/ohttp';
import { type Clock, fetchAheadMs, type Random, replyDelay } from '@tacet/shared/pacing';
import { type EdgeStats, LATENESS_MS } from './protocol.ts';
import { type Outer, OuterRefusal, refusalFor } from './refusals.ts';
import { Repeats } from './repeats.ts';
import { Wheel } from './wheel.ts';

const MAX_HELD = 20_000;

const MALFORMED = encodeReplyFrame(refusal({ code: 'MALFORMED', message: 'The cell is malformed.' }));
const NOT_A_CELL = encodeReplyFrame(
  refusal({ code: 'PROFILE_REFUSED', message: 'This gateway takes only tacet cells.' }),
);

/** What one cell held, on its way to the calls. */
export interface CellFrame {
  /** Empty for cover, and for a cell that has been seen before. */
  readonly frame: Uint8Array;
  readonly cell: CellShape;
  /** When to answer with whatever is ready, on the engine's clock. */
  readonly until: number;
}

/** Takes an encoded reply frame. */
export type Answer = (answer: Uint8Array) => void;

export interface CellEngineOptions {
  readonly clock: Clock;
  /** Picked from once for each cell that is opened. */
  readonly random: Random;
  readonly minProfile: Profile;
  /** For a hub, which must hold a reply for longer than the gateways behind it do. */
  readonly holdMs?: number | undefined;
  readonly stats: EdgeStats;
  keyOf(keyId: number | undefined): { cell: CellShape; key: { open(request: Uint8Array): OpenedRequest } } | undefined;
  /** Asked of each cell before it is opened. */
  sheds(bytes: number): boolean;
  /** Given every cell, cover too. An answer that comes late, or never, is an empty reply. */
  askHeld(frame: CellFrame, answer: Answer): void;
}

type SendOuter = (outer: Outer) => void;

/**
 * Decides what the gateway does with a `message/ohttp-req`, and when. It has no I/O, and its clock and randomness are
 * passed in, so tests and the simulator run it as it is.
 */
export class CellEngine {
  readonly #options: CellEngineOptions;
  readonly #wheel: Wheel;
  readonly #repeats: Repeats;

  constructor(options: CellEngineOptions) {
    this.#options = options;
    this.#wheel = new Wheel(options.clock);
    this.#repeats = new Repeats(options.random);
  }

  /** Replies that are waiting for their instant. */
  get held(): number {
    return this.#wheel.size;
  }

  /** Calls `reply` once. But a standard request, where the gateway takes those, is returned for the host to answer. */
  serve(request: Uint8Array, reply: SendOuter): OpenedRequest | undefined {
    const { clock, random, minProfile, holdMs, stats, keyOf, sheds } = this.#options;
    const arrivedAt = clock.now();
    this.#wheel.turn(arrivedAt);
    const period = keyOf(request[0]);
    const sized = request.length === period?.cell.up;
    const refuse = (count: 'refused' | 'shed', outer: Outer): undefined => {
      stats[count]++;
      reply(outer);
    };
    if (!period) return refuse('refused', request.length === 0 ? OuterRefusal.malformed : OuterRefusal.key);
    if (!sized && minProfile !== 'bare') return refuse('refused', OuterRefusal.size);
    if (sheds(request.length) || this.held >= MAX_HELD) return refuse('shed', OuterRefusal.overloaded);
    // Picked before the cell is opened, so the delay cannot depend on what it holds.
    const releaseAt = Wheel.instant(arrivedAt + replyDelay(period.cell.tickMs, random, holdMs));
    let opened: OpenedRequest;
    try {
      opened = period.key.open(request);
    } catch (error) {
      return refuse('refused', refusalFor(error));
    }
    if (minProfile === 'bare' && !(sized && isCell('up', opened.plaintext))) return opened;
    this.#answer(opened, period.cell, releaseAt, reply);
    return undefined;
  }

  /** From here on every outcome is one reply cell, which leaves at `releaseAt` with whatever is ready. */
  #answer(opened: OpenedRequest, cell: CellShape, releaseAt: number, reply: SendOuter): void {
    const { holdMs, stats, askHeld } = this.#options;
    // A repeat counts as cover, or a relay could multiply the work that a frame causes until it can be timed.
    const { frame, fault } = this.#repeats.isRepeat(opened.enc) ? { frame: NO_BYTES } : unpack(opened.plaintext);
    const seal = (answer: Uint8Array): Outer => ({
      status: 200,
      body: opened.respond(encodeCell('down', answer, cell.down - opened.responseOverhead)),
    });
    let ready = NO_BYTES;
    askHeld({ frame, cell, until: releaseAt - fetchAheadMs(cell.tickMs, holdMs) }, (answer) => {
      ready = answer;
    });
    this.#wheel.hold(releaseAt, () => {
      const sealed = seal(fault ?? ready);
      return (lateMs) => {
        stats.replies++;
        for (let index = 0; lateMs > (LATENESS_MS[index] ?? lateMs); index++)
          stats.late[index] = (stats.late[index] ?? 0) + 1;
        reply(sealed);
      };
    });
  }
}

/** A cell's frame, or the answer that it gets for having none. */
function unpack(plaintext: Uint8Array): { frame: Uint8Array; fault?: Uint8Array } {
  try {
    return { frame: decodeCell('up', plaintext) };
  } catch {
    return { frame: NO_BYTES, fault: isCell('up', plaintext) ? MALFORMED : NOT_A_CELL };
  }
}
