import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { CallReply, CallRequest } from '@tacet/client/link';
import { decodeResponse, encodeRequest } from '@tacet/shared/bhttp';
import { concat } from '@tacet/shared/bytes';
import {
  CALL_ID_BYTES,
  ClientCall,
  decodeReplyFrame,
  decodeRunChunk,
  encodeFrame,
  encodeRunChunk,
  type Flight,
  NO_BYTES,
  RUN_CAPACITY,
  RUN_END,
} from '@tacet/shared/call';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { MediaType } from '@tacet/shared/http';
import type { ClientKey } from '@tacet/shared/ohttp';
import { request as post } from 'undici';

/** After a run that failed, so that a server that is down is not hammered. */
const PAUSE_MS = 500;
const SILENCE_MS = 20_000;

/**
 * Makes a call in runs, with no lane: to stock the testbed's wallets, and for the bulk of a long drill. One lane would
 * take hours over those, and a faster one would send its cells whether or not the machine kept up. A run that fails is
 * made again under the same id, for as long as the production call's patience lasts.
 */
export async function unpacedCall(url: string, key: () => ClientKey, options: CallRequest): Promise<CallReply> {
  const { agent, operation, credential = NO_BYTES, method, path, headers = [], body: content = NO_BYTES } = options;
  const request = encodeRequest({ method, scheme: 'https', authority: '_', path, headers, content });
  const call = new ClientCall({ id: randomBytes(CALL_ID_BYTES), agent, operation, credential, request });
  while (!call.outcome) {
    options.signal?.throwIfAborted();
    const flight = call.run(Date.now());
    const fault = await exchange(url, key(), flight);
    flight.end(Date.now(), fault);
    if (!call.outcome) await sleep(PAUSE_MS);
  }
  if (call.outcome.error) throw call.outcome.error;
  const reply = decodeResponse(concat(call.read()));
  // The closing frame, which lets the gateway drop the call.
  await exchange(url, key(), call.cell({ up: RUN_CAPACITY, down: RUN_CAPACITY }, Date.now()));
  return { ...reply, body: Readable.from([reply.content]) };
}

/** Resolves to what went wrong, if anything did. */
async function exchange(url: string, key: ClientKey, flight: Flight): Promise<TacetError | undefined> {
  const sealer = key.sealChunked();
  const chunks = flight.frames.map((frame, i) => sealer.seal(encodeRunChunk('up', encodeFrame(frame), i === 0)));
  try {
    const { statusCode, body } = await post(url, {
      method: 'POST',
      headers: { 'content-type': MediaType.chunkedRequest },
      body: concat([sealer.header, ...chunks, sealer.final(RUN_END)]),
      headersTimeout: SILENCE_MS,
      bodyTimeout: SILENCE_MS,
    });
    const bytes = await body.bytes();
    if (statusCode !== 200) return new TacetError('GATEWAY_UNREACHABLE', `The run was answered with ${statusCode}.`);
    for (const [i, chunk] of sealer.response().push(bytes).entries()) {
      const reply = decodeReplyFrame(decodeRunChunk('down', chunk, i === 0));
      if (reply) flight.deliver(reply, Date.now());
    }
    return undefined;
  } catch (cause) {
    return new TacetError('GATEWAY_UNREACHABLE', `The run broke off. ${messageOf(cause)}`, { cause });
  }
}
