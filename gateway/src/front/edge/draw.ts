import { decodeReplyFrame, encodeFrame, type Frame, NO_BYTES, type ReplyFrame } from '@tacet/shared/call';
import type { Core } from './protocol.ts';

/** How long a run stays silent before it carries an empty frame, which keeps every hop's timers quiet. */
const KEEP_ALIVE_MS = 10_000;

export interface Draw extends Pick<Frame, 'callId' | 'poll' | 'ack'> {
  readonly from: number;
  readonly capacity: number;
  /** Whether what has been drawn counts as acknowledged, as when there is no client to say so. */
  readonly selfAck?: boolean;
}

/** Draws a call's reply from the core, frame after frame, until it ends or the core has no more for this run. */
export async function* drawReply(core: Core, draw: Draw): AsyncGenerator<ReplyFrame> {
  const { callId, poll, capacity } = draw;
  let offset = draw.from;
  for (let mode: 'run' | 'resume' = 'run'; ; mode = 'resume') {
    const ack = draw.selfAck ? offset : draw.ack;
    const frame = encodeFrame({
      callId,
      poll,
      ack,
      gap: { offset, length: 0 },
      abort: false,
      prompt: true,
      offset: 0,
      data: NO_BYTES,
    });
    const reply = decodeReplyFrame(await core.ask({ frame, capacity, until: Date.now() + KEEP_ALIVE_MS, mode }));
    if (!reply) return;
    yield reply;
    if (reply.kind !== 'data' || reply.end) return;
    offset = reply.offset + reply.data.length;
  }
}

export function abortCall(core: Core, callId: Uint8Array): void {
  const frame = encodeFrame({ callId, poll: 0, ack: 0, abort: true, prompt: true, offset: 0, data: NO_BYTES });
  void core.ask({ frame, capacity: 256, until: 0, mode: 'prompt' });
}
