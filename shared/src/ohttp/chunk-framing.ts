/** How chunks are delimited (draft-ietf-ohai-chunked-ohttp-08 §4 to §6), without the cryptography. Runs in browsers too. */
import { ByteQueue, encodeVarint, utf8 } from '../bytes/index.ts';
import { TacetError } from '../errors/index.ts';
import { undecryptable } from '../hpke/errors.ts';
import { TAG_BYTES } from '../hpke/ids.ts';
import { cutShort } from './framing.ts';

/** The most plaintext in a chunk that we send, which is what every receiver must accept (§3). */
const MAX_CHUNK_BYTES = 16_384;
/** The largest sealed chunk that we accept. */
const MAX_RECEIVED_CHUNK_BYTES = 2 ** 20 + TAG_BYTES;
/** The most plaintext that we seal under one key (§7.3). */
const MAX_MESSAGE_BYTES = 2 ** 30;

export const FINAL_AAD = utf8('final');
const FINAL_INDICATOR = Uint8Array.of(0);

export interface OutgoingChunk {
  /** Goes before the sealed chunk. */
  readonly prefix: Uint8Array;
  readonly plaintext: Uint8Array;
  readonly aad?: Uint8Array;
}

/** Cuts one message's plaintext into chunks. */
export class ChunkWriter {
  #written = 0;
  #ended = false;

  /** No chunk for empty input: only the final chunk may be empty (§6). */
  write(plaintext: Uint8Array): OutgoingChunk[] {
    this.#count(plaintext);
    return nonFinalChunks(plaintext);
  }

  end(plaintext: Uint8Array): OutgoingChunk[] {
    this.#count(plaintext);
    this.#ended = true;
    const last = Math.max(0, Math.ceil(plaintext.length / MAX_CHUNK_BYTES) - 1) * MAX_CHUNK_BYTES;
    const final = { prefix: FINAL_INDICATOR, plaintext: plaintext.subarray(last), aad: FINAL_AAD };
    return [...nonFinalChunks(plaintext.subarray(0, last)), final];
  }

  #count(plaintext: Uint8Array): void {
    if (this.#ended) throw alreadyEnded();
    if (this.#written + plaintext.length > MAX_MESSAGE_BYTES) {
      throw new TacetError('TOO_LARGE', 'One chunked message carries at most 1 GiB. Go on in a new exchange.');
    }
    this.#written += plaintext.length;
  }
}

function nonFinalChunks(plaintext: Uint8Array): OutgoingChunk[] {
  const chunks: OutgoingChunk[] = [];
  for (let at = 0; at < plaintext.length; at += MAX_CHUNK_BYTES) {
    const piece = plaintext.subarray(at, at + MAX_CHUNK_BYTES);
    chunks.push({ prefix: encodeVarint(piece.length + TAG_BYTES), plaintext: piece });
  }
  return chunks;
}

/** Finds the sealed chunks of one message. `start` makes the keys from the bytes that come before the first chunk. */
export class ChunkReader<Keys> {
  readonly #queue = new ByteQueue();
  readonly #prefixBytes: number;
  readonly #start: (prefix: Uint8Array) => Keys;
  #keys: Keys | undefined;
  /** The declared size of the chunk that is arriving; zero for the final one. */
  #size: number | undefined;
  #ended = false;

  constructor(prefixBytes: number, start: (prefix: Uint8Array) => Keys) {
    this.#prefixBytes = prefixBytes;
    this.#start = start;
  }

  /** Known once `push` has returned a chunk or `end` has returned. */
  get keys(): Keys {
    if (this.#keys === undefined) throw new TacetError('MISUSE', 'The start of the message has not arrived yet.');
    return this.#keys;
  }

  /** The non-final chunks that these bytes complete. */
  push(bytes: Uint8Array): Uint8Array[] {
    if (this.#ended) throw alreadyEnded();
    const queue = this.#queue;
    queue.push(bytes);
    if (this.#keys === undefined) {
      if (queue.length < this.#prefixBytes) return [];
      this.#keys = this.#start(queue.take(this.#prefixBytes));
    }
    const chunks: Uint8Array[] = [];
    for (;;) {
      this.#size ??= queue.takeVarint();
      if (this.#size === undefined) return chunks;
      // The final chunk declares no size, so what has arrived of it is what counts.
      if ((this.#size || queue.length) > MAX_RECEIVED_CHUNK_BYTES) {
        throw new TacetError(
          'TOO_LARGE',
          `A chunk is larger than 1 MiB. Send chunks of ${MAX_CHUNK_BYTES} bytes or less.`,
        );
      }
      if (this.#size === 0) return chunks;
      if (this.#size <= TAG_BYTES) throw undecryptable();
      if (queue.length < this.#size) return chunks;
      chunks.push(queue.take(this.#size));
      this.#size = undefined;
    }
  }

  /** The final chunk. */
  end(): Uint8Array {
    if (this.#ended) throw alreadyEnded();
    this.#ended = true;
    if (this.#size !== 0) throw cutShort();
    return this.#queue.take(this.#queue.length);
  }
}

function alreadyEnded(): TacetError {
  return new TacetError('MISUSE', 'This chunked message has ended. Start a new exchange.');
}
