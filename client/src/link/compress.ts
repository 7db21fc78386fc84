import { gzipBody, ifShorter, lacksRepeats, MIN_GZIP_BYTES } from '@tacet/runtime/gzip';
import { SMALL_BYTES } from '@tacet/runtime/limits';
import { joinInSteps, pause } from '@tacet/shared/steps';
import { deflateSync, Gzip } from 'fflate';

/** As much as is compressed at a stretch, which takes a millisecond or two. */
const SLICE_BYTES = 32 * 1024;

/**
 * A request's body in gzip, or nothing if that would be no shorter. Every client makes the same bytes of one body.
 * Node's zlib would not: the repeats that it finds differ between builds, which would tell the gateway the caller's
 * Node and so help join its calls. So repeats are found by fflate, at one pinned version, and zlib is left only the
 * Huffman coding of bodies that have none.
 */
export async function compressRequest(body: Uint8Array): Promise<Uint8Array | undefined> {
  if (body.length < MIN_GZIP_BYTES) return undefined;
  if (body.length > SMALL_BYTES && lacksRepeats(body, deflateSync)) return gzipBody(body, { findsRepeats: false });
  const parts: Uint8Array[] = [];
  const gzip = new Gzip({ level: 6, mem: 2, mtime: 0 }, (part) => parts.push(part));
  for (let at = 0; at < body.length; at += SLICE_BYTES) {
    if (at > 0) await pause();
    gzip.push(body.subarray(at, at + SLICE_BYTES), at + SLICE_BYTES >= body.length);
  }
  return ifShorter(await joinInSteps(parts), body);
}
