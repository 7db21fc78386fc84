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
  encodeCell,
  encodeFrame,
  encodeRunChunk,
  type Flight,
  NO_BYTES,
  RUN_END,
} from '@tacet/shared/call';
import type { CellShape } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { MediaType } from '@tacet/shared/http';
import type { ClientKey } from '@tacet/shared/ohttp';
import { capacityOf } from '@tacet/shared/pacing';
import { request as post } from 'undici';

/** After a run that failed, so that a server that is down is not hammered. */
const PAUSE_MS = 500;
const SILENCE_MS = 20_000;

export interface PeriodKeys {
  readonly key: ClientKey;
  readonly cell: CellShape;
}

/**
 * Makes a call in runs, with no lane: to stock the testbed's wallets, and for the bulk of a long drill. One lane would
 * take hours over those, and a faster one would send its cells whether or not the machine kept up. A run that fails is
 * made again under the same id, for as long as the production call's patience lasts.
 */
export async function unpacedCall(url: string, keys: () => PeriodKeys, options: CallRequest): Promise<CallReply> {
  const { agent, operation, credential = NO_BYTES, method, path, headers = [], body: content = NO_BYTES } = options;
  const request = encodeRequest({ method, scheme: 'https', authority: '_', path, headers, content });
  const call = new ClientCall({ id: randomBytes(CALL_ID_BYTES), agent, operation, credential, request });
  while (!call.outcome) {
    options.signal?.throwIfAborted();
    const flight = call.run(Date.now());
    const fault = await exchange(url, keys().key, flight);
    flight.end(Date.now(), fault);
    if (!call.outcome) await sleep(PAUSE_MS);
  }
  if (call.outcome.error) throw call.outcome.error;
  const reply = decodeResponse(concat(call.read()));
  // A call whose closing frame is lost expires by itself.
  close(url, keys(), call).catch(() => {});
  return { ...reply, body: Readable.from([reply.content]) };
}

/** Lets the gateway drop the call. A cell costs it less than another run. */
async function close(url: string, { key, cell }: PeriodKeys, call: ClientCall): Promise<void> {
  const [frame] = call.cell(capacityOf(cell), Date.now()).frames;
  const { bytes } = key.seal(encodeCell('up', encodeFrame(frame), cell.up - key.requestOverhead));
  const headers = { 'content-type': MediaType.request };
  await (await post(url, { method: 'POST', headers, body: bytes, headersTimeout: SILENCE_MS })).body.dump();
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
