import type { IncomingMessage } from 'node:http';
import { TacetError } from '@tacet/shared/errors';
import { Limits, mediaTypeOf } from '@tacet/shared/http';

export const A2A_JSON = 'application/a2a+json';

const EDGE_BYTES = 64 * 1024;

export interface Body {
  readonly bytes: Uint8Array;
  /** Set for a body past the limit, of which `bytes` is only the part that may hold its id. */
  readonly tooLarge?: TacetError;
}

export function isJson({ headers }: IncomingMessage): boolean {
  return ['', 'application/json', A2A_JSON].includes(mediaTypeOf(headers['content-type']));
}

/** The major and minor version that a request asks for, or nothing (A2A §3.6). */
export function versionOf({ headers }: IncomingMessage, query: URLSearchParams): string {
  const asked = String(headers['a2a-version'] ?? query.get('A2A-Version') ?? '').trim();
  return /^(\d+\.\d+)\.\d+$/.exec(asked)?.[1] ?? asked;
}

/** A body past the limit is read to its end too, since its id may be there. */
export async function bodyOf(request: IncomingMessage): Promise<Body> {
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
  if (!head) return { bytes: Buffer.concat(pieces) };
  // The SDKs write the id either before the params or as the last member.
  const last = /,\s*("id"\s*:\s*(?:"[^"\\]*"|[-\d]+))\s*\}\s*$/.exec(Buffer.concat(pieces).subarray(-1024).toString());
  return {
    bytes: last ? Buffer.from(`{${last[1]}}`) : head,
    tooLarge: new TacetError('TOO_LARGE', `The request is over the limit of ${Limits.requestBytes} bytes.`),
  };
}
