import type { IncomingMessage } from 'node:http';
import { SSE_TYPE } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';
import { Limits, mediaTypeOf } from '@tacet/shared/http';

export const A2A_JSON = 'application/a2a+json';

const EDGE_BYTES = 64 * 1024;

/** A local caller's request, read to its end. */
export interface LocalRequest {
  readonly verb: string;
  /** Below the agent's base URL, and still percent-encoded. */
  readonly path: string;
  readonly query: URLSearchParams;
  readonly headers: Fields;
  /** The major and minor version that it asks for, or nothing (A2A §3.6). */
  readonly version: string;
  readonly mediaType: string;
  readonly body: Uint8Array;
  /** Set for a body past the limit, of which `body` is only the part that may hold its id. */
  readonly tooLarge?: TacetError;
  readonly habits: Habits;
}

/** Where the official SDKs need different answers, and no one answer suits them all. The headers tell which is calling. */
interface Habits {
  /** Go's and .NET's read the errors of HTTP+JSON only under `application/json`, so that is the type unless the other is named. */
  readonly knowsA2aJson: boolean;
  /** Go's and .NET's take a JSON answer to a streaming call for an empty stream. JavaScript's gives an error its class only from such JSON. */
  readonly readsOnlyEvents: boolean;
  /** .NET's, which alone sends no User-Agent, needs a webhook in a member of its own. Python's and Java's refuse that member. */
  readonly nestsWebhooks: boolean;
  /** Python's gives up after 5 s of silence, and passes over any number of interim responses. Not all others do, nor all proxies. */
  readonly takesInterim: boolean;
}

export async function readRequest(
  incoming: IncomingMessage,
  path: string,
  query: URLSearchParams,
): Promise<LocalRequest> {
  const { method: verb = '', headers } = incoming;
  const asked = String(headers['a2a-version'] ?? query.get('A2A-Version') ?? '').trim();
  const { accept = '', 'content-type': type = '', 'user-agent': agent } = headers;
  const isPython = agent?.startsWith('python-httpx/') === true;
  const isFetch = 'sec-fetch-mode' in headers;
  const isProxied =
    incoming.httpVersion !== '1.1' || ['via', 'forwarded', 'x-forwarded-for'].some((name) => name in headers);
  return {
    verb,
    path,
    query,
    headers: Object.entries(headers).map(([name, value]) => [name, String(value)]),
    version: /^(\d+\.\d+)\.\d+$/.exec(asked)?.[1] ?? asked,
    mediaType: mediaTypeOf(type),
    ...(await bodyOf(incoming)),
    habits: {
      knowsA2aJson: `${accept} ${type}`.includes(A2A_JSON),
      readsOnlyEvents: accept.includes(SSE_TYPE) && !isFetch && !isPython,
      nestsWebhooks: agent === undefined,
      takesInterim: isPython && !isProxied,
    },
  };
}

/** A body past the limit is read to its end too, since its id may be there. */
async function bodyOf(request: IncomingMessage): Promise<Pick<LocalRequest, 'body' | 'tooLarge'>> {
  let pieces: Buffer[] = [];
  let length = 0;
  let head: Buffer | undefined;
  for await (const piece of request) {
    pieces.push(piece);
    length += piece.length;
    if (length <= Limits.requestBytes) continue;
    head ??= Buffer.concat(pieces, EDGE_BYTES);
    pieces = pieces.slice(-2);
  }
  if (!head) return { body: Buffer.concat(pieces) };
  // The SDKs write the id either before the params or as the last member.
  const last = /,\s*("id"\s*:\s*(?:"[^"\\]*"|[-\d]+))\s*\}\s*$/.exec(Buffer.concat(pieces).subarray(-1024).toString());
  return {
    body: last ? Buffer.from(`{${last[1]}}`) : head,
    tooLarge: new TacetError('TOO_LARGE', `The request is over the limit of ${Limits.requestBytes} bytes.`),
  };
}
