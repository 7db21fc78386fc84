import { concat } from '../bytes/index.ts';
import type { AeadSequence } from '../hpke/index.ts';
import { type ChunkReader, ChunkWriter, FINAL_AAD, type OutgoingChunk } from './chunk-framing.ts';

/** One chunked message going out. Send `header`, then what `seal` returns, then what `final` returns. */
export interface ChunkSealer {
  readonly header: Uint8Array;
  /** One chunk for each 16384 bytes or part thereof, and so nothing for empty input. */
  seal(plaintext: Uint8Array): Uint8Array;
  final(plaintext: Uint8Array): Uint8Array;
}

/** One chunked message coming in. It is whole only once `end` has returned. After a fault, every call throws. */
export interface ChunkOpener {
  /** The plaintext of each non-final chunk that these bytes complete. The bytes must not be changed afterwards. */
  push(bytes: Uint8Array): Uint8Array[];
  /** The plaintext of the final chunk. */
  end(): Uint8Array;
}

export function chunkSealer(header: Uint8Array, messages: Pick<AeadSequence, 'seal'>): ChunkSealer {
  const writer = new ChunkWriter();
  const sealAll = (chunks: OutgoingChunk[]): Uint8Array =>
    concat(chunks.flatMap(({ prefix, plaintext, aad }) => [prefix, ...messages.seal(plaintext, aad)]));
  return {
    header,
    seal: (plaintext) => sealAll(writer.write(plaintext)),
    final: (plaintext) => sealAll(writer.end(plaintext)),
  };
}

export function chunkOpener(reader: ChunkReader<{ messages: Pick<AeadSequence, 'open'> }>): ChunkOpener {
  let failure: unknown;
  const unlessFailed = <T>(step: () => T): T => {
    if (failure) throw failure;
    try {
      return step();
    } catch (error) {
      failure = error;
      throw error;
    }
  };
  const open = (sealed: Uint8Array, aad?: Uint8Array): Uint8Array => reader.keys.messages.open(sealed, aad);
  return {
    push: (bytes) => unlessFailed(() => reader.push(bytes).map((sealed) => open(sealed))),
    end: () => unlessFailed(() => open(reader.end(), FINAL_AAD)),
  };
}
