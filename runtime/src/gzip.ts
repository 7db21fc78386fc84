/**
 * The `gzip` content coding (RFC 1952), for the bodies of calls. Small work is done on the spot. Large work takes
 * turns on one thread of Node's pool, which leaves the others to files, look-ups and the store.
 */
import { promisify } from 'node:util';
import zlib from 'node:zlib';
import { type Fields, field } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';
import { joinInSteps, oneAtATime, STEP_BYTES } from '@tacet/shared/steps';
import { SMALL_BYTES } from './limits.ts';

const { Z_DEFAULT_STRATEGY, Z_HUFFMAN_ONLY, Z_MIN_CHUNK, Z_SYNC_FLUSH } = zlib.constants;

export const ACCEPT_GZIP = ['accept-encoding', 'gzip'] as const;
export const CONTENT_GZIP = ['content-encoding', 'gzip'] as const;

/** A shorter body could save too little to repay the work. */
export const MIN_GZIP_BYTES = 384;
/** What `CONTENT_GZIP` adds to a message. */
const FIELD_BYTES = CONTENT_GZIP.join('').length + 2;
/** With no time, name or operating system. */
const HEADER = Uint8Array.of(0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff);
const LAST_BLOCK = Uint8Array.of(3, 0);
const TRAILER_BYTES = 8;

/** How far back a piece may refer, and so all that a stream remembers between its events. */
const WINDOW_BYTES = 16 * 1024;
/** Streams that keep their window, 32 MiB in all. The one silent for longest loses it, and with it a few bytes' saving. */
export const MAX_WINDOWS = 2048;
const windows = new Map<GzipWriter, Uint8Array>();

/** An inflating stream holds a buffer of this size. */
const INFLATE_CHUNK_BYTES = 32 * 1024;

/** A body that cannot be decoded, as distinct from a fault in fetching it. */
export class CodingError extends TacetError {
  constructor(message = 'The compressed body is cut short or garbled.') {
    super('MALFORMED', message);
  }
}

const inTurn = oneAtATime();

/** RFC 9110 §12.5.3, except that only a request that names the coding gets it. */
export function acceptsGzip(headers: Fields): boolean {
  const offers = field(headers, 'accept-encoding')?.split(',') ?? [];
  return offers.some((offer) => /^\s*gzip\s*(;\s*q=(1(\.0*)?|0\.0*[1-9]\d*)\s*)?$/i.test(offer));
}

/** Whether a body is in gzip. Throws for any other coding. */
export function isGzipped(headers: Fields): boolean {
  const coding = field(headers, 'content-encoding')?.toLowerCase() ?? 'identity';
  if (coding !== 'gzip' && coding !== 'identity') {
    throw new CodingError('The body is in a content coding other than gzip.');
  }
  return coding === 'gzip';
}

/** `compressed`, if it makes the message shorter. */
export function ifShorter(compressed: Uint8Array, body: Uint8Array): Uint8Array | undefined {
  return compressed.length + FIELD_BYTES < body.length ? compressed : undefined;
}

/**
 * Whether a sample of the bytes has so few repeats, as base64 has, that looking for them gains nothing. Coding each
 * byte by itself is then as short and four times as fast.
 */
export function lacksRepeats(bytes: Uint8Array, deflate: (sample: Uint8Array) => Uint8Array): boolean {
  const stride = Math.floor(bytes.length / 4);
  const sample = Buffer.concat([0, 1, 2, 3].map((i) => bytes.subarray(i * stride, (i + 1) * stride).subarray(0, 2048)));
  return deflate(sample).length > 0.97 * zlib.deflateRawSync(sample, { strategy: Z_HUFFMAN_ONLY }).length;
}

/**
 * Writes one gzip member, flushed after each piece. A zlib context would hold 256 KiB for as long as a stream is
 * silent. So each piece gets a new one, primed with the bytes before it, and the reader cannot tell the difference.
 */
class GzipWriter {
  readonly #findsRepeats: boolean;
  #head = [HEADER];
  #crc = 0;
  #length = 0;

  constructor(findsRepeats = true) {
    this.#findsRepeats = findsRepeats;
  }

  async write(piece: Uint8Array): Promise<Uint8Array[]> {
    const parts: Uint8Array[] = this.#head.splice(0);
    for (let at = 0; at < piece.length; at += STEP_BYTES) {
      const slice = piece.subarray(at, at + STEP_BYTES);
      parts.push(slice.length <= SMALL_BYTES ? this.#deflateSmall(slice) : await inTurn(() => this.#deflate(slice)));
    }
    return parts;
  }

  end(): Uint8Array[] {
    windows.delete(this);
    const trailer = Buffer.alloc(TRAILER_BYTES);
    trailer.writeUInt32LE(this.#crc, 0);
    trailer.writeUInt32LE(this.#length % 2 ** 32, 4);
    return [...this.#head, LAST_BLOCK, trailer];
  }

  #deflateSmall(slice: Uint8Array): Uint8Array {
    return zlib.deflateRawSync(slice, this.#advance(slice, this.#findsRepeats));
  }

  #deflate(slice: Uint8Array): Promise<Uint8Array> {
    const findsRepeats = this.#findsRepeats && !lacksRepeats(slice, zlib.deflateRawSync);
    return promisify(zlib.deflateRaw)(slice, this.#advance(slice, findsRepeats));
  }

  /** Moves past a slice, and returns the options with which to deflate it. */
  #advance(slice: Uint8Array, findsRepeats: boolean): zlib.ZlibOptions {
    const before = windows.get(this);
    this.#crc = zlib.crc32(slice, this.#crc);
    this.#length += slice.length;
    if (this.#findsRepeats) this.#remember(before, slice.subarray(-WINDOW_BYTES));
    return {
      ...(before && { dictionary: before }),
      strategy: findsRepeats ? Z_DEFAULT_STRATEGY : Z_HUFFMAN_ONLY,
      finishFlush: Z_SYNC_FLUSH,
      chunkSize: slice.length + 4 * Z_MIN_CHUNK,
    };
  }

  #remember(before: Uint8Array = new Uint8Array(), latest: Uint8Array): void {
    const kept = before.subarray(Math.max(0, before.length + latest.length - WINDOW_BYTES));
    const window = new Uint8Array(kept.length + latest.length);
    window.set(kept);
    window.set(latest, kept.length);
    // A map keeps the order of insertion, so its first key has been silent for longest.
    windows.delete(this);
    windows.set(this, window);
    if (windows.size > MAX_WINDOWS) windows.delete(windows.keys().next().value as GzipWriter);
  }
}

/** A whole body in gzip, or nothing if that would be no shorter. */
export async function gzipBody(body: Uint8Array, { findsRepeats = true } = {}): Promise<Uint8Array | undefined> {
  if (body.length < MIN_GZIP_BYTES) return undefined;
  const writer = new GzipWriter(findsRepeats);
  return ifShorter(await joinInSteps([...(await writer.write(body)), ...writer.end()]), body);
}

/** One piece for each event, which can be inflated as soon as it arrives, and one that ends the member. */
export async function* gzipStream(
  events: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
): AsyncGenerator<Uint8Array> {
  const writer = new GzipWriter();
  try {
    for await (const event of events) yield await joinInSteps(await writer.write(event));
    yield Buffer.concat(writer.end());
  } finally {
    windows.delete(writer);
  }
}

/** The length that a whole body claims to inflate to (`ISIZE`). `gunzipBody` holds it to that. */
export function inflatedLength(body: Uint8Array): number {
  if (body.length < HEADER.length + TRAILER_BYTES) throw new CodingError();
  return new DataView(body.buffer, body.byteOffset, body.length).getUint32(body.length - 4, true);
}

/** Takes `inflatedLength` bytes of memory, so check that first. A body that holds more is refused at that point. */
export async function gunzipBody(body: Uint8Array): Promise<Uint8Array> {
  const length = inflatedLength(body);
  const options = { maxOutputLength: Math.max(1, length), chunkSize: length + Z_MIN_CHUNK };
  try {
    const small = Math.max(length, body.length) <= SMALL_BYTES;
    const inflated = small ? zlib.gunzipSync(body, options) : await inTurn(() => promisify(zlib.gunzip)(body, options));
    if (inflated.length === length) return inflated;
  } catch {
    // Whatever zlib found, the sender is told the same.
  }
  throw new CodingError();
}

/**
 * Inflates no faster than it is read, so the reader's own limit bounds a bomb. If the source fails, all that came
 * before is given first, which `pipeline` would discard.
 */
export async function* gunzipStream(source: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  const gunzip = zlib.createGunzip({ chunkSize: INFLATE_CHUNK_BYTES });
  let wake = (): void => {};
  for (const event of ['readable', 'end', 'error']) gunzip.on(event, () => wake());

  async function* readUntil(done: () => boolean): AsyncGenerator<Uint8Array> {
    for (;;) {
      if (gunzip.errored) throw new CodingError();
      const bytes: Buffer | null = gunzip.read();
      if (bytes) yield bytes;
      else if (done() || gunzip.readableEnded) return;
      else await new Promise<void>((resolve) => (wake = resolve));
    }
  }

  try {
    let length = 0;
    for await (const piece of source) {
      let taken = false;
      length += piece.length;
      gunzip.write(piece, () => {
        taken = true;
        wake();
      });
      yield* readUntil(() => taken);
      // zlib stops without a word at bytes that follow the member.
      if (gunzip.bytesWritten < length) throw new CodingError();
    }
    if (length === 0) throw new CodingError();
    gunzip.end();
    yield* readUntil(() => false);
  } finally {
    gunzip.destroy();
  }
}
