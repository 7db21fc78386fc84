import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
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
import { MediaType } from '@tacet/shared/http';
import type { ClientKey } from '@tacet/shared/ohttp';
import { request as post } from 'undici';

/**
 * Makes a call in a run, straight to the gateway, to stock the wallets before a live run. One lane would take an hour
 * over that, and a faster one would send its cells whether or not the machine kept up.
 */
export async function unpacedCall(gatewayUrl: string, key: ClientKey, options: CallRequest): Promise<CallReply> {
  const { agent, operation, credential = NO_BYTES, method, path, headers = [], body: content = NO_BYTES } = options;
  const request = encodeRequest({ method, scheme: 'https', authority: '_', path, headers, content });
  const call = new ClientCall({ id: randomBytes(CALL_ID_BYTES), agent, operation, credential, request });
  const exchange = async (flight: Flight): Promise<void> => {
    const sealer = key.sealChunked();
    const chunks = flight.frames.map((frame, i) => sealer.seal(encodeRunChunk('up', encodeFrame(frame), i === 0)));
    const { body } = await post(gatewayUrl, {
      method: 'POST',
      headers: { 'content-type': MediaType.chunkedRequest },
      body: concat([sealer.header, ...chunks, sealer.final(RUN_END)]),
    });
    for (const [i, chunk] of sealer
      .response()
      .push(await body.bytes())
      .entries()) {
      const reply = decodeReplyFrame(decodeRunChunk('down', chunk, i === 0));
      if (reply) flight.deliver(reply, Date.now());
    }
    flight.end(Date.now());
  };
  while (!call.outcome) await exchange(call.run(Date.now()));
  if (call.outcome.error) throw call.outcome.error;
  const reply = decodeResponse(concat(call.read()));
  // The closing frame, which lets the gateway drop the call.
  await exchange(call.cell({ up: RUN_CAPACITY, down: RUN_CAPACITY }, Date.now()));
  return { ...reply, body: Readable.from([reply.content]) };
}
