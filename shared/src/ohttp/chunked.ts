/** Chunked OHTTP (draft-ietf-ohai-chunked-ohttp-08 §4 to §6), over either back end. */
import { ByteQueue, concat, encodeVarint, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { TAG_BYTES } from '../hpke/algorithms.ts';
import { type Context, type CryptoBackend, type Messages, undecryptable } from '../hpke/backend.ts';
import { cutShort, type Encapsulation, once } from './encapsulation.ts';

/** The most plaintext in a chunk that we send, which is what every receiver must accept (§3). */
const MAX_CHUNK_BYTES = 16_384;
/** The largest sealed chunk that we accept. */
const MAX_RECEIVED_CHUNK_BYTES = 2 ** 20 + TAG_BYTES;
/** The most plaintext that we seal under one key (§7.3). */
const MAX_MESSAGE_BYTES = 2 ** 30;

const FINAL_AAD = utf8('final');
const FINAL_INDICATOR = Uint8Array.of(0);

/** One chunked message going out. Send `header`, then what `seal` returns, then what `final` returns. */
export interface ChunkSealer<Bytes = Uint8Array> {
  readonly header: Uint8Array;
  /** One chunk for each 16384 bytes or part thereof, and so nothing for empty input. */
  seal(plaintext: Uint8Array): Bytes;
  final(plaintext: Uint8Array): Bytes;
}

/** One chunked message coming in. It is whole only once `end` has returned. After a fault, every call throws. */
export interface ChunkOpener<Bytes = Uint8Array> {
  /** The plaintext of each non-final chunk that these bytes complete. The bytes must not be changed afterwards. */
  push(bytes: Uint8Array): Bytes[];
  /** The plaintext of the final chunk. */
  end(): Bytes;
}

export interface ChunkedRequestSealer<Bytes = Uint8Array> extends ChunkSealer<Bytes> {
  /** Throws on a second call. */
  response(): ChunkOpener<Bytes>;
}

/** Starts a request under a new context. */
export function sealChunkedRequest<Bytes>(
  form: Encapsulation<Bytes>,
  context: Context<Bytes, 'seal'>,
): ChunkedRequestSealer<Bytes> {
  const size = form.responseNonceBytes;
  return {
    ...chunkSealer(form.backend, concat([form.header, context.enc]), context.messages),
    response: once(() =>
      chunkOpener((queue) => (queue.length < size ? undefined : form.response(context, queue.take(size)))),
    ),
  };
}

export function chunkSealer<Bytes>(
  backend: CryptoBackend<Bytes>,
  header: Uint8Array,
  messages: Pick<Messages<Bytes>, 'seal'>,
): ChunkSealer<Bytes> {
  let written = 0;
  let ended = false;
  const count = (plaintext: Uint8Array): void => {
    if (ended) throw alreadyEnded();
    if (written + plaintext.length > MAX_MESSAGE_BYTES) {
      throw new TacetError('TOO_LARGE', 'One chunked message carries at most 1 GiB. Go on in a new exchange.');
    }
    written += plaintext.length;
  };
  const nonFinal = (plaintext: Uint8Array): (Uint8Array | Bytes)[] => {
    const parts: (Uint8Array | Bytes)[] = [];
    for (let at = 0; at < plaintext.length; at += MAX_CHUNK_BYTES) {
      const piece = plaintext.subarray(at, at + MAX_CHUNK_BYTES);
      parts.push(encodeVarint(piece.length + TAG_BYTES), ...messages.seal(piece));
    }
    return parts;
  };
  return {
    header,
    seal(plaintext): Bytes {
      count(plaintext);
      return backend.concat(nonFinal(plaintext));
    },
    final(plaintext): Bytes {
      count(plaintext);
      ended = true;
      const last = Math.max(0, Math.ceil(plaintext.length / MAX_CHUNK_BYTES) - 1) * MAX_CHUNK_BYTES;
      const before = nonFinal(plaintext.subarray(0, last));
      return backend.concat([...before, FINAL_INDICATOR, ...messages.seal(plaintext.subarray(last), FINAL_AAD)]);
    },
  };
}

/** `start` takes what comes before the first chunk, and returns the keys once all of that has arrived. */
export function chunkOpener<Bytes>(
  start: (queue: ByteQueue) => Pick<Messages<Bytes>, 'open'> | undefined,
): ChunkOpener<Bytes> {
  const queue = new ByteQueue();
  let messages: ReturnType<typeof start>;
  /** The declared size of the chunk that is arriving; zero for the final one. */
  let size: number | undefined;
  let ended = false;
  let failure: unknown;

  function* sealedChunks(): Generator<Uint8Array> {
    for (size ??= queue.takeVarint(); size !== undefined; size = queue.takeVarint()) {
      // The final chunk declares no size, so what has arrived of it is what counts.
      if ((size || queue.length) > MAX_RECEIVED_CHUNK_BYTES) {
        throw new TacetError(
          'TOO_LARGE',
          `A chunk is larger than 1 MiB. Send chunks of ${MAX_CHUNK_BYTES} bytes or less.`,
        );
      }
      if (size === 0) return;
      if (size <= TAG_BYTES) throw undecryptable();
      if (queue.length < size) return;
      yield queue.take(size);
    }
  }

  function unlessOver<T>(step: () => T): T {
    if (failure) throw failure;
    if (ended) throw alreadyEnded();
    try {
      return step();
    } catch (error) {
      failure = error;
      throw error;
    }
  }

  return {
    push: (bytes) =>
      unlessOver(() => {
        queue.push(bytes);
        messages ??= start(queue);
        const keys = messages;
        // All are framed before any is opened, so that a fault in the framing leaves no promise behind.
        return keys ? [...sealedChunks()].map((sealed) => keys.open(sealed)) : [];
      }),
    end: () =>
      unlessOver(() => {
        ended = true;
        if (!messages || size !== 0) throw cutShort();
        return messages.open(queue.take(queue.length), FINAL_AAD);
      }),
  };
}

function alreadyEnded(): TacetError {
  return new TacetError('MISUSE', 'This chunked message has ended. Start a new exchange.');
}
