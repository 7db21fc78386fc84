import {
  decodeFrame,
  encodeReplyFrame,
  type Frame,
  NO_BYTES,
  outcomeUnknown,
  type ReplyFrame,
  refusal,
} from '@tacet/shared/call';
import type { Fetch, Poll } from '../edge/protocol.ts';
import type { Admissions, Decision } from './admissions.ts';
import type { Fleet } from './fleet.ts';
import type { LiveCall } from './live-call.ts';
import { callName, isForgotten, type Markers } from './markers.ts';
import type { CallTable } from './table.ts';

const RETRY: ReplyFrame = { kind: 'retry' };
const CLOSED = refusal({ code: 'CALL_ABORTED', message: '' });
const UNKNOWN = refusal(outcomeUnknown('The gateway restarted or gave up on this call.'));

interface CallParts {
  readonly table: CallTable;
  readonly admissions: Admissions;
  readonly markers: Markers;
  readonly fleet: Fleet | undefined;
}

/** Where a call is, or why it is not. `unsure` means that the store could not say. */
type Place = Decision | 'nowhere' | 'unsure';

/** Takes each frame to its call: on this node, on another, or one that is admitted now. */
export class CallDispatcher {
  readonly #parts: CallParts;

  constructor(parts: CallParts) {
    this.#parts = parts;
  }

  /** Never rejects: every outcome is a reply frame. What another node has `forwarded` goes no further. */
  async answer(poll: Poll, forwarded = false): Promise<Uint8Array> {
    try {
      const frame = decodeFrame(poll.frame);
      if (!frame) return NO_BYTES;
      return await this.#deliver(poll, frame, forwarded, async (call, name) => {
        if (!frame.abort) return call.answer(frame, poll);
        this.#parts.table.drop(name);
        return CLOSED;
      });
    } catch (error) {
      return this.#failure(error, poll.capacity);
    }
  }

  /** Never rejects either. */
  fetch(fetch: Fetch, forwarded = false): Promise<Uint8Array> {
    return this.#deliver(fetch, undefined, forwarded, (call) => call.fetch(fetch)).catch((error) =>
      this.#failure(error, fetch.capacity),
    );
  }

  async #deliver(
    request: Poll | Fetch,
    frame: Frame | undefined,
    forwarded: boolean,
    serve: (call: LiveCall, name: string) => Promise<ReplyFrame | undefined>,
  ): Promise<Uint8Array> {
    const { table, markers, fleet } = this.#parts;
    const encode = (reply: ReplyFrame | undefined): Uint8Array => encodeReplyFrame(reply, request.capacity);
    const name = callName((frame ?? (request as Fetch)).callId);
    const call = table.find(name);
    const place = call ? { call } : await this.#find(name, frame, forwarded);
    if (place === 'unsure') return NO_BYTES;
    if (place === 'nowhere') return encode(RETRY);
    if ('call' in place) return encode(await serve(place.call, name));
    if (!('holder' in place)) return encode(turnAway(place, frame));
    if (!fleet || forwarded || place.holder === markers.node) return encode(UNKNOWN);
    // The call may well be alive, so a store that is down only costs it this frame.
    return (await fleet.forward(place.holder, request).catch(() => NO_BYTES)) ?? encode(UNKNOWN);
  }

  #failure(error: unknown, capacity: number): Uint8Array {
    const fault = this.#parts.table.explain(error);
    return encodeReplyFrame(refusal(fault.code === 'INTERNAL' ? outcomeUnknown(fault) : fault), capacity);
  }

  async #find(name: string, frame: Frame | undefined, forwarded: boolean): Promise<Place> {
    const { table, admissions, markers } = this.#parts;
    const opening = frame?.abort || forwarded ? undefined : frame?.opening;
    // Retired keys keep out copies of a cell, but not a caller that sends its first frame again under the new ones.
    const doubtful =
      frame &&
      opening &&
      frame.poll > 1 &&
      (await markers.mayBeLost(opening.minute).catch((error) => table.explain(error)));
    const opened = table.find(name);
    const known = opened ? { call: opened } : admissions.pending(name);
    if (known) return known;
    if (typeof doubtful === 'object') return { deferred: doubtful };
    if (frame && opening && !doubtful) return admissions.decide(frame.callId, opening);
    const marker = await markers.read(name).catch(() => 'unsure' as const);
    // The call may have been opened here while its marker was being read.
    const call = table.find(name);
    return call ? { call } : (admissions.pending(name) ?? marker ?? (doubtful ? { holder: markers.node } : 'nowhere'));
  }
}

/** The answer to a frame whose call is not taken on. An error frame ends the call, and `retry` does not. */
function turnAway(
  decision: Exclude<Decision, { call: unknown } | { holder: unknown }>,
  frame: Frame | undefined,
): ReplyFrame {
  if (!frame?.opening) return RETRY;
  if ('deferred' in decision) {
    const { deferred } = decision;
    // Waiting does not mend a clock.
    return deferred.code === 'CLOCK_SKEW' ? refusal(outcomeUnknown(deferred)) : { kind: 'retry', cause: deferred };
  }
  // With its marker gone, only a call's very first frame is known to follow no copy that got in.
  const doubtful = frame.poll > 1 && isForgotten(frame.opening.minute, Date.now());
  return refusal(doubtful ? outcomeUnknown(decision.refused) : decision.refused);
}
