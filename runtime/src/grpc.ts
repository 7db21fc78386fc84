/** gRPC's messages on an HTTP/2 stream: each has a flag that says whether it is compressed, and its length in four bytes. */
import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { createUnzip } from 'node:zlib';
import { TacetError } from '@tacet/shared/errors';
import { joinInSteps } from '@tacet/shared/steps';

export const GRPC_TYPE = 'application/grpc';
export const GRPC_ENCODINGS: readonly string[] = ['identity', 'gzip', 'deflate'];

const PREFIX_BYTES = 5;
/** HTTP/2 counts what waits to be written against its connection's memory, so a message goes a piece at a time. */
const PIECE_BYTES = 64 * 1024;

export function isGrpc(contentType: string | undefined): boolean {
  return /^application\/grpc(\+proto)?\s*(;|$)/i.test(contentType ?? '');
}

/** Told how much of a message is held, and how much there will be. Awaited before more is read. */
type OnGrowth = (bytes: number, expected?: number) => Promise<void>;

/** Reads messages no faster than they are taken. `limit` counts the bytes after inflating. */
export async function* readMessages(
  source: AsyncIterable<Uint8Array>,
  limit: number,
  onGrowth?: OnGrowth,
): AsyncGenerator<Uint8Array, void> {
  let pieces: Uint8Array[] = [];
  let held = 0;
  let prefix: { compressed: boolean; length: number } | undefined;
  for await (let chunk of source) {
    for (;;) {
      const wanted = prefix?.length ?? PREFIX_BYTES;
      const piece = chunk.subarray(0, wanted - held);
      chunk = chunk.subarray(piece.length);
      if (piece.length > 0) pieces.push(piece);
      held += piece.length;
      if (prefix) await onGrowth?.(held, wanted);
      if (held < wanted) break;

      const whole = await joinInSteps(pieces);
      [pieces, held] = [[], 0];
      if (prefix) {
        yield prefix.compressed ? await inflated(whole, limit, onGrowth) : whole;
        prefix = undefined;
      } else {
        if (whole.readUInt8(0) > 1) throw new TacetError('MALFORMED', 'The body is not a gRPC message.');
        prefix = { compressed: whole[0] === 1, length: whole.readUInt32BE(1) };
        if (prefix.length > limit) throw tooLarge(limit);
      }
    }
  }
  if (prefix || held > 0) throw new TacetError('MALFORMED', 'The body ends within a gRPC message.');
}

async function inflated(bytes: Uint8Array, limit: number, onGrowth?: OnGrowth): Promise<Uint8Array> {
  const pieces: Uint8Array[] = [];
  let held = 0;
  try {
    for await (const piece of createUnzip().end(bytes)) {
      held += piece.length;
      if (held > limit) throw tooLarge(limit);
      pieces.push(piece);
      await onGrowth?.(held);
    }
  } catch (error) {
    if (error instanceof TacetError) throw error;
    throw new TacetError('MALFORMED', 'A compressed gRPC message is neither gzip nor deflate.');
  }
  return joinInSteps(pieces);
}

function tooLarge(limit: number): TacetError {
  return new TacetError('TOO_LARGE', `The message is over the limit of ${limit} bytes.`);
}

/** Writes no faster than the peer reads. `closed` must abort when the stream closes. */
export async function writeMessage(stream: Writable, message: Uint8Array, closed: AbortSignal): Promise<void> {
  const prefix = Buffer.alloc(PREFIX_BYTES);
  prefix.writeUInt32BE(message.length, 1);
  for (let at = 0; at === 0 || at < message.length; at += PIECE_BYTES) {
    closed.throwIfAborted();
    const piece = message.subarray(at, at + PIECE_BYTES);
    if (!stream.write(at === 0 ? Buffer.concat([prefix, piece]) : piece))
      await once(stream, 'drain', { signal: closed });
  }
}
