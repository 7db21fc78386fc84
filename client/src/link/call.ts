import { type Event, encodeRequest, ResponseDecoder, type ResponseHead } from '@tacet/shared/bhttp';
import { MAX_CREDENTIAL_BYTES, NO_BYTES, outcomeUnknown } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { Engine, Progress } from './engine.ts';
import type { CallReply, CallRequest } from './link.ts';

/** Makes one call: a BHTTP request down the up stream, and the down stream read as a BHTTP response. */
export async function makeCall(
  { engine, open }: { engine: Engine; open: Engine['open'] },
  handle: number,
  call: CallRequest,
): Promise<CallReply> {
  const { agent, operation, credential = NO_BYTES, method, path, headers = [], body = NO_BYTES, expect, signal } = call;
  signal?.throwIfAborted();
  if (body.length > Limits.requestBytes) {
    throw new TacetError('TOO_LARGE', `The request is over the limit of ${Limits.requestBytes / 1024 / 1024} MiB.`);
  }
  if (credential.length > MAX_CREDENTIAL_BYTES) {
    throw new TacetError('CONFIG_ERROR', 'The account secret is far too long to be one. Check TACET_ACCOUNT.');
  }
  const request = encodeRequest({ method, scheme: 'https', authority: agent || '_', path, headers, content: body });
  await open(handle, {
    agent,
    operation,
    credential: new Uint8Array(credential),
    request,
    expect,
    urgent: call.urgent,
  });

  const parts = readResponse(engine, handle, signal);
  const head = (await parts.next()).value as ResponseHead;
  // The generator has started, so leaving it early, even unread, runs its clean-up.
  return { status: head.status, headers: head.headers, body: parts as AsyncIterable<Uint8Array> };
}

/** The head, and then the content. */
async function* readResponse(
  engine: Engine,
  handle: number,
  signal?: AbortSignal,
): AsyncGenerator<ResponseHead | Uint8Array> {
  // A link that has stopped has no call left to abort.
  const abort = (): void => void engine.abort(handle).catch(() => {});
  signal?.addEventListener('abort', abort);
  const decoder = new ResponseDecoder();
  let done = false;
  try {
    while (!done) {
      signal?.throwIfAborted();
      const progress = await engine.read(handle).catch(throwUnknown);
      signal?.throwIfAborted();
      done = progress.done;
      for (const event of decode(decoder, progress)) {
        if (event.type === 'head') yield event.head;
        else if (event.type === 'content') yield event.bytes;
      }
      if (progress.error) throw TacetError.passOn(progress.error.code, progress.error.message);
    }
  } finally {
    signal?.removeEventListener('abort', abort);
    if (!done) abort();
  }
}

function decode(decoder: ResponseDecoder, { bytes, done, error }: Progress): Event[] {
  try {
    return [...decoder.push(bytes), ...(done && !error ? decoder.end() : [])];
  } catch (fault) {
    return throwUnknown(fault);
  }
}

/** For a fault on this side after the call was handed to the pacer, which must not pass for a refusal. */
function throwUnknown(fault: unknown): never {
  throw outcomeUnknown(fault instanceof TacetError ? fault : 'The link failed.');
}
