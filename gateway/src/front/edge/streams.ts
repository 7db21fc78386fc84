/** The requests that are not cells: runs, and standard OHTTP requests, chunked or whole. */

import type { IncomingMessage, ServerResponse } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { concat } from '@tacet/shared/bytes';
import { isRun, NO_BYTES, outcomeUnknown, RUN_END, refusal } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { Limits, MediaType } from '@tacet/shared/http';
import { type ChunkSealer, openChunked } from '@tacet/shared/ohttp';
import { inSteps, pause } from '@tacet/shared/steps';
import { problemResponse } from '../calls/problem.ts';
import type { BareRequest, EdgeContext } from './protocol.ts';
import { refusalFor, respond } from './refusals.ts';
import { fetchReply, Run } from './run.ts';

/** Each chunk is sealed by itself, so this many take about half a millisecond. */
const CHUNKS_PER_STEP = 32;

const HEADERS = { 'content-type': MediaType.chunkedResponse, incremental: '?1', 'x-accel-buffering': 'no' };

/** Serves `message/ohttp-chunked-req`: a run, or a standard request. The request is read to its end first. */
export async function serveChunked(
  context: EdgeContext,
  request: IncomingMessage,
  response: ServerResponse,
  gone: AbortSignal,
): Promise<void> {
  const opener = openChunked((keyId) => context.keys.find(keyId)?.key);
  const plain: Uint8Array[] = [];
  let run: Run | undefined;
  let opened = false;
  let held = 0;
  let fault: TacetError | undefined;

  const take = async (chunks: Uint8Array[]): Promise<void> => {
    if (!chunks[0]) return;
    if (!opened && isRun('up', chunks[0])) run = new Run(context.core);
    opened = true;
    if (run) return run.accept(chunks);
    if (context.minProfile !== 'bare')
      throw new TacetError('PROFILE_REFUSED', 'This gateway takes only tacet cells and runs.');
    // Each chunk counts for a little more than it holds, so that tiny ones cannot take more memory than they are charged.
    held += chunks.reduce((sum, chunk) => sum + Math.max(chunk.length, 128), 0);
    context.reading.hold(request, held);
    if (held > Limits.outerRequestBytes)
      throw new TacetError('TOO_LARGE', 'The request is larger than this gateway takes.');
    // No marker records a refusal made here, so a relay could still have another copy of the request run.
    if (!context.reading.fits(request, held)) throw outcomeUnknown('The gateway has no room for this request now.');
    plain.push(...chunks);
  };

  try {
    let read = 0;
    for await (const bytes of inSteps(request)) {
      read += bytes.length;
      if (read > Limits.outerRequestBytes)
        throw new TacetError('TOO_LARGE', 'The request is larger than this gateway takes.');
      // After a sealed refusal the rest is read and dropped: a sender that is cut off never sees the answer.
      if (fault) continue;
      await take(opener.push(bytes)).catch((error: TacetError) => {
        fault = error;
      });
    }
    if (!fault) {
      const last = opener.end();
      if (!run) await take([last]);
    }
  } catch (error) {
    if (!opened) return respond(response, refusalFor(error));
    if (run) run.cut();
    else fault ??= outcomeUnknown('The request was cut or garbled on its way.');
  } finally {
    context.reading.hold(request, 0);
  }

  const sealer = opener.respond();
  if (fault) run?.fail(refusal(fault));
  if (run) context.stats.runs++;
  const body = run
    ? sealAll(sealer, run.reply(), RUN_END)
    : sealAll(
        sealer,
        each(
          fault
            ? [problemResponse(fault)]
            : streamBare(context, { enc: opener.enc, plaintext: concat(plain), knownLength: false }, gone),
        ),
        NO_BYTES,
      );
  response.sendDate = false;
  response.writeHead(200, HEADERS);
  // A reply that breaks is cut off without its final chunk, which is how the client knows (§7.1).
  await pipeline(body, response).catch(() => response.destroy());
}

async function* each(parts: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array[]> {
  for await (const part of parts) yield [part];
}

async function* sealAll(
  sealer: ChunkSealer,
  bursts: AsyncIterable<Uint8Array[]>,
  last: Uint8Array,
): AsyncGenerator<Uint8Array> {
  const sealed = [sealer.header];
  for await (const burst of bursts) {
    // Both are emptied, or an idle stream would keep its last burst in memory.
    for (const large = burst.length > CHUNKS_PER_STEP; burst.length > 0; ) {
      if (large) await pause();
      sealed.push(...burst.splice(0, CHUNKS_PER_STEP).map((chunk) => sealer.seal(chunk)));
    }
    yield concat(sealed.splice(0));
  }
  yield sealer.final(last);
}

const FETCH_BYTES = 1024 * 1024;

/** The BHTTP response to a standard OHTTP request, as it comes. It throws only if it breaks after its first bytes. */
async function* streamBare(
  { core }: EdgeContext,
  { enc, plaintext, knownLength }: BareRequest,
  gone?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const outcome = await core.openBare({ enc: new Uint8Array(enc), plaintext, knownLength });
  if ('response' in outcome) return yield outcome.response;
  const { callId } = outcome;
  const abort = (): void => void core.closeBare(callId);
  gone?.addEventListener('abort', abort);
  try {
    if (gone?.aborted) abort();
    let fault: { code: string; message: string } = outcomeUnknown('The gateway gave up on this call.');
    let started = false;
    for await (const reply of fetchReply(core, { callId, stream: 1, offset: 0, capacity: FETCH_BYTES })) {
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
