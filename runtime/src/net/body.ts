import { TacetError } from '@tacet/shared/errors';

/** Reads a stream to its end, and stops with `TOO_LARGE` as soon as it passes `limit` bytes. */
export async function readBody(source: AsyncIterable<Uint8Array>, limit: number): Promise<Buffer> {
  const parts: Uint8Array[] = [];
  let length = 0;
  for await (const part of source) {
    length += part.length;
    if (length > limit) throw new TacetError('TOO_LARGE', `The message is over the limit of ${limit} bytes.`);
    parts.push(part);
  }
  return Buffer.concat(parts, length);
}
