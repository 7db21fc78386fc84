import {
  decodeFrame,
  encodeReplyFrame,
  type Frame,
  NO_BYTES,
  outcomeUnknown,
  type ReplyFrame,
  refusal,
} from '@tacet/shared/call';
import type { Admissions, Decision } from './admissions.ts';
import type { Ask } from './ask.ts';
import type { Fleet } from './fleet.ts';
import { callName, isForgotten, type Markers } from './markers.ts';
import type { CallTable } from './table.ts';

const RETRY: ReplyFrame = { kind: 'retry' };
const CLOSED = refusal({ code: 'CALL_ABORTED', message: '' });
const UNKNOWN = refusal(outcomeUnknown('The gateway restarted or gave up on this call.'));

export interface ExchangeParts {
  readonly table: CallTable;
  readonly admissions: Admissions;
  readonly markers: Markers;
  readonly fleet: Fleet | undefined;
}

/** Answers frames: finds each one's call here or on another node, or has it admitted. */
export class Exchange {
  readonly #parts: ExchangeParts;

  constructor(parts: ExchangeParts) {
    this.#parts = parts;
  }

  /** Never rejects: every outcome is a reply frame. A frame that another node forwarded goes no further. */
  async answer(ask: Ask, forwarded = false): Promise<Uint8Array> {
    const { table, markers, fleet } = this.#parts;
    const encode = (reply: ReplyFrame | undefined): Uint8Array => encodeReplyFrame(reply, ask.capacity);
    try {
      const frame = decodeFrame(ask.frame);
      if (!frame) return NO_BYTES;
      const name = callName(frame.callId);
      const call = table.find(name);
      const place = call ? { call } : await this.#place(name, frame, forwarded);
      if (place === 'unsure') return NO_BYTES;
      if (place === 'nowhere') return encode(RETRY);
      if ('call' in place) {
        if (!frame.abort) return encode(await place.call.exchange(frame, ask));
        table.drop(name);
        return encode(CLOSED);
      }
      if (!('holder' in place)) return encode(turnAway(place, frame));
      if (!fleet || forwarded || place.holder === markers.node) return encode(UNKNOWN);
      // The call may well be alive, so a store that is down only costs it this frame.
      return (await fleet.ask(place.holder, ask).catch(() => NO_BYTES)) ?? encode(UNKNOWN);
    } catch (error) {
      const fault = table.explain(error);
      return encode(refusal(fault.code === 'INTERNAL' ? outcomeUnknown(fault) : fault));
    }
  }

  async #place(name: string, frame: Frame, forwarded: boolean): Promise<Decision | 'nowhere' | 'unsure'> {
    const { table, admissions, markers } = this.#parts;
    const opening = frame.abort || forwarded ? undefined : frame.opening;
    // Retired keys keep out copies of a cell, but not a caller that sends its first frame again under the new ones.
    const doubtful =
      opening && frame.poll > 1 && (await markers.mayBeLost(opening.minute).catch((error) => table.explain(error)));
    const opened = table.find(name);
    const known = opened ? { call: opened } : admissions.pending(name);
    if (known) return known;
    if (typeof doubtful === 'object') return { deferred: doubtful };
    if (opening && !doubtful) return admissions.decide(frame.callId, opening);
    const marker = await markers.read(name).catch(() => 'unsure' as const);
    // The call may have been opened here while its marker was being read.
    const call = table.find(name);
    return call ? { call } : (admissions.pending(name) ?? marker ?? (doubtful ? { holder: markers.node } : 'nowhere'));
  }
}

/** The answer to a frame whose call is not taken on. An error frame ends the call, and `retry` does not. */
function turnAway(decision: Exclude<Decision, { call: unknown } | { holder: unknown }>, frame: Frame): ReplyFrame {
  if (!frame.opening) return RETRY;
  if ('deferred' in decision) {
    const { deferred } = decision;
    // Waiting does not mend a clock.
    return deferred.code === 'CLOCK_SKEW' ? refusal(outcomeUnknown(deferred)) : { kind: 'retry', cause: deferred };
  }
  // With its marker gone, only a call's very first frame is known to follow no copy that got in.
  const doubtful = frame.poll > 1 && isForgotten(frame.opening.minute, Date.now());
  return refusal(doubtful ? outcomeUnknown(decision.refused) : decision.refused);
}
