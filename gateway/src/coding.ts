/** The compression of a call's two bodies, which the front half and an endpoint each undo and apply around a handler. */
import { CONTENT_GZIP, gunzipBody, gzipBody, gzipStream, inflatedLength } from '@tacet/runtime/gzip';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { Reply } from './service.ts';

/** Room is found before the work is done, so a request costs the same whether or not it came compressed. */
export async function inflateRequest(
  content: Uint8Array,
  findRoom: (length: number) => Promise<void>,
): Promise<Uint8Array> {
  const length = inflatedLength(content);
  if (length > Limits.requestBytes) {
    throw new TacetError('TOO_LARGE', `The request inflates to over ${Limits.requestBytes / 1024 / 1024} MiB.`);
  }
  await findRoom(length);
  return gunzipBody(content);
}

/** Only the body: headers hold claims, which no guess at them may be able to shorten. */
export async function compressReply(reply: Reply): Promise<Reply> {
  const body = reply.body instanceof Uint8Array ? await gzipBody(reply.body) : gzipStream(reply.body);
  return body ? { status: reply.status, headers: [...reply.headers, CONTENT_GZIP], body } : reply;
}

/** The reply, with its events passed through `change` if it is a stream. */
export function withEvents(
  reply: Reply,
  change: (events: AsyncIterable<Uint8Array>) => AsyncIterable<Uint8Array>,
): Reply {
  return reply.body instanceof Uint8Array ? reply : { ...reply, body: change(reply.body) };
}
