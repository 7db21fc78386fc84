import {
  decodeFrame,
  encodeReplyFrame,
  type Frame,
  NO_BYTES,
  type Opening,
  outcomeUnknown,
  refusal,
} from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Ask } from './ask.ts';
import type { Fleet } from './fleet.ts';
import type { LiveCall } from './live-call.ts';
import { CLOCK_WINDOW_MS, callName, isTimely, type Markers, markerExpiry } from './markers.ts';
import type { CallTable, Placement } from './table.ts';

const RETRY = encodeReplyFrame({ kind: 'retry' });
const CLOSED = encodeReplyFrame({ kind: 'error', offset: 0, code: 'CALL_ABORTED', message: '' });
const UNKNOWN = encodeReplyFrame(refusal(outcomeUnknown('The gateway restarted or gave up on this call.')));

/** Answers frames: finds each one's call here or on another node, or opens it. */
export class Exchange {
  /** While set, a first frame is told to retry, and so finds another node or the restarted one. */
  draining = false;
  readonly #table: CallTable;
  readonly #markers: Markers;
  readonly #fleet: Fleet | undefined;

  constructor(table: CallTable, markers: Markers, fleet: Fleet | undefined) {
    this.#table = table;
    this.#markers = markers;
    this.#fleet = fleet;
  }

  /** Never rejects: every outcome is a reply frame. A frame that another node forwarded goes no further. */
  async answer(ask: Ask, forwarded = false): Promise<Uint8Array> {
    try {
      const frame = decodeFrame(ask.frame);
      if (!frame) return NO_BYTES;
      const name = callName(frame.callId);
      const call = this.#table.find(name);
      const place = call ? { call } : await this.#place(name, frame, forwarded);
      if (place === 'nowhere') return RETRY;
      if (place === 'unsure') return NO_BYTES;
      if ('call' in place) return await this.#answerHere(name, place.call, frame, ask);
      if (!this.#fleet || forwarded || place.holder === this.#markers.node) return UNKNOWN;
      // The call may well be alive, so a store that is down only costs it this frame.
      return (await this.#fleet.ask(place.holder, ask).catch(() => NO_BYTES)) ?? UNKNOWN;
    } catch (error) {
      return encodeReplyFrame(refusal(this.#table.explain(error)), ask.capacity);
    }
  }

  async #answerHere(name: string, call: LiveCall, frame: Frame, ask: Ask): Promise<Uint8Array> {
    if (frame.abort) {
      this.#table.drop(name);
      return CLOSED;
    }
    return call.receive(frame) ? encodeReplyFrame(await call.answer(frame, ask), ask.capacity) : NO_BYTES;
  }

  async #place(name: string, frame: Frame, forwarded: boolean): Promise<Placement | 'nowhere' | 'unsure'> {
    const { opening } = frame;
    const opens = opening && !frame.abort && !forwarded && !this.draining && !this.#table.swamped;
    try {
      const admission = this.#table.admission(name) ?? (opens ? this.#open(frame.callId, opening) : undefined);
      if (admission) return await admission;
    } catch (refused) {
      // An earlier copy of this frame may have been admitted, before a key expired or on another node.
      // If the store cannot say, its fault is the answer: a firm refusal could be of a call that ran.
      const holder = await this.#markers.holder(name).catch((fault: unknown) => {
        if (opening) throw fault;
      });
      if (holder) return this.#heldBy(name, holder);
      if (opening) throw refused;
      return 'nowhere';
    }
    return this.#markers.holder(name).then(
      (holder) => (holder ? this.#heldBy(name, holder) : 'nowhere'),
      () => 'unsure',
    );
  }

  /** The call may have been opened here while its marker was being read. */
  #heldBy(name: string, holder: string): Placement | Promise<Placement> {
    const call = this.#table.find(name);
    return call ? { call } : (this.#table.admission(name) ?? { holder });
  }

  #open(callId: Uint8Array, opening: Opening): Promise<Placement> {
    if (!isTimely(opening.minute, Date.now())) {
      const minutes = CLOCK_WINDOW_MS / 60_000;
      throw new TacetError(
        'CLOCK_SKEW',
        `This machine's clock is over ${minutes} minutes from the gateway's. Set it right.`,
      );
    }
    return this.#table.open(callId, opening, markerExpiry(opening.minute));
  }
}
