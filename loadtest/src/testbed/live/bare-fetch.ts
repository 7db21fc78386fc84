import { Readable } from 'node:stream';
import { encodeRequest, ResponseDecoder } from '@tacet/shared/bhttp';
import { concat, utf8 } from '@tacet/shared/bytes';
import { type Directory, type KeyPeriod, periodAt } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { MediaType } from '@tacet/shared/http';
import { type ChunkOpener, type ClientKey, periodKey } from '@tacet/shared/ohttp';
import { formatAuthorization } from '@tacet/shared/tokens';
import { type Dispatcher, request } from 'undici';

interface BareFetchOptions {
  readonly relayUrl: string;
  readonly dispatcher: Dispatcher;
  readonly key: ClientKey;
  token(): Uint8Array | undefined;
}

type ReplyPiece = ReturnType<ResponseDecoder['push']>[number];

export function currentKey({ periods }: Directory): ClientKey {
  return periodKey(periodAt(periods, Date.now()) as KeyPeriod);
}

/** A `fetch` for the SDK that speaks standard chunked OHTTP, as a client that knows nothing of cells would. */
export function bareFetch({ relayUrl, dispatcher, key, token }: BareFetchOptions): typeof fetch {
  return async (url, init) => {
    const credential = token();
    const message = encodeRequest({
      method: 'POST',
      scheme: 'https',
      authority: new URL(String(url)).host,
      path: '/',
      headers: [
        ['date', new Date().toUTCString()],
        ...(credential ? [['proxy-authorization', formatAuthorization(credential)] as const] : []),
      ],
      content: utf8(String(init?.body)),
    });
    const sealer = key.sealChunked();
    const sealed = concat([sealer.header, sealer.final(message)]);
    const headers = { 'content-type': MediaType.chunkedRequest, incremental: '?1' };
    const { statusCode, body } = await request(relayUrl, { method: 'POST', headers, body: sealed, dispatcher });
    if (statusCode !== 200)
      throw new TacetError('TESTBED_FAILED', `The relay answered ${statusCode}: ${await body.text()}`);

    const pieces = open(body, sealer.response());
    const { value: first } = await pieces.next();
    if (first?.type !== 'head') throw new TacetError('TESTBED_FAILED', 'The gateway sent no response head.');
    const content = Readable.from(pieces).flatMap((piece: ReplyPiece) =>
      piece.type === 'content' ? [piece.bytes] : [],
    );
    return new Response(content, { status: first.head.status, headers: Object.fromEntries(first.head.headers) });
  };
}

async function* open(body: AsyncIterable<Uint8Array>, opener: ChunkOpener): AsyncGenerator<ReplyPiece, undefined> {
  const decoder = new ResponseDecoder();
  for await (const bytes of body) yield* opener.push(bytes).flatMap((chunk) => decoder.push(chunk));
  yield* decoder.push(opener.end());
  yield* decoder.end();
}
