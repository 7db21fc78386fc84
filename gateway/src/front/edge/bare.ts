import { concat } from '@tacet/shared/bytes';
import { outcomeUnknown } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { BareRequest } from '../calls/ask.ts';
import { problemResponse } from '../calls/problem.ts';
import type { EdgeContext } from './context.ts';
import { abortCall, drawReply } from './draw.ts';

const DRAW_BYTES = 1024 * 1024;

/** The BHTTP response to a standard OHTTP request, as it comes. It throws only if it breaks after its first bytes. */
export async function* streamBare(
  { core }: EdgeContext,
  { enc, plaintext, knownLength }: BareRequest,
  gone?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const outcome = await core.openBare({ enc: new Uint8Array(enc), plaintext, knownLength });
  if ('response' in outcome) return yield outcome.response;
  const { callId } = outcome;
  const abort = (): void => abortCall(core, callId);
  gone?.addEventListener('abort', abort);
  try {
    if (gone?.aborted) abort();
    let fault: { code: string; message: string } = outcomeUnknown('The gateway gave up on this call.');
    let started = false;
    for await (const reply of drawReply(core, {
      callId,
      poll: 1,
      ack: 0,
      from: 0,
      capacity: DRAW_BYTES,
      selfAck: true,
    })) {
      if (reply.kind === 'error') fault = reply;
      if (reply.kind !== 'data') break;
      started ||= reply.data.length > 0;
      if (reply.data.length > 0) yield reply.data;
      if (reply.end) return;
    }
    if (started) throw TacetError.passOn(fault.code, fault.message);
    yield problemResponse(fault);
  } finally {
    gone?.removeEventListener('abort', abort);
    abort();
  }
}

/** The whole response, for a request that is not chunked. The core holds it until it is complete, so this is brief. */
export async function collectBare(
  context: EdgeContext,
  { enc, plaintext }: Omit<BareRequest, 'knownLength'>,
  gone?: AbortSignal,
): Promise<Uint8Array> {
  const parts: Uint8Array[] = [];
  try {
    for await (const part of streamBare(context, { enc, plaintext, knownLength: true }, gone)) parts.push(part);
    return concat(parts);
  } catch (error) {
    return problemResponse(error as TacetError);
  }
}
