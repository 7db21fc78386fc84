/** Measures bodies as they pass. Content is held only until its message is whole, and is never written anywhere. */
import { compressRequest } from '@tacet/client/link';
import { gzipBody, gzipStream } from '@tacet/runtime/gzip';

/** Of a longer message only so much is compressed, and the rest is taken to shrink alike. */
const SAMPLE_BYTES = 256 * 1024;
const [LF, CR] = [10, 13];

export interface Weight {
  /** Unix milliseconds. */
  readonly at: number;
  readonly size: number;
  readonly compressed: number;
}

interface Sampled {
  readonly at: number;
  readonly size: number;
  readonly sample: Buffer;
}

/** A body is one message, but an event stream has one for each event. */
async function* messagesOf(body: AsyncIterable<Buffer>, events: boolean): AsyncGenerator<Sampled> {
  let parts: Buffer[] = [];
  let [size, breaks] = [0, 0];
  const add = (part: Buffer): void => {
    if (size < SAMPLE_BYTES) parts.push(part.subarray(0, SAMPLE_BYTES - size));
    size += part.length;
  };
  const take = (): Sampled => {
    const message = { at: Date.now(), size, sample: Buffer.concat(parts) };
    [parts, size, breaks] = [[], 0, 0];
    return message;
  };
  for await (const chunk of body) {
    let from = 0;
    for (let at = 0; events && at < chunk.length; at++) {
      if (chunk[at] !== CR) breaks = chunk[at] === LF ? breaks + 1 : 0;
      if (breaks < 2) continue;
      add(chunk.subarray(from, at + 1));
      from = at + 1;
      yield take();
    }
    add(chunk.subarray(from));
  }
  if (size > 0 || !events) yield take();
}

function weightOf({ at, size, sample }: Sampled, compressed: Uint8Array | undefined): Weight {
  return { at, size, compressed: compressed ? Math.round((size * compressed.length) / sample.length) : size };
}

/** Each message's size, and what tacet's own compression would leave of it. */
export async function* weigh(
  body: AsyncIterable<Buffer>,
  kind: 'request' | 'reply' | 'events',
): AsyncGenerator<Weight> {
  if (kind !== 'events') {
    const compress = kind === 'request' ? compressRequest : gzipBody;
    for await (const message of messagesOf(body, false)) yield weightOf(message, await compress(message.sample));
    return;
  }
  let latest: Sampled | undefined;
  async function* samples(): AsyncGenerator<Buffer> {
    for await (latest of messagesOf(body, true)) yield latest.sample;
    latest = undefined;
  }
  // The last piece only ends the gzip member.
  for await (const piece of gzipStream(samples())) if (latest) yield weightOf(latest, piece);
}
