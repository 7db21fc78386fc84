import { concat } from '../bytes/index.ts';
import { ChunkReader, ChunkWriter, FINAL_AAD, type OutgoingChunk } from '../ohttp/chunk-framing.ts';
import { CHUNKED, once, PLAIN, responseNonceBytes, splitResponse } from '../ohttp/framing.ts';
import type { KeyConfig } from '../ohttp/key-config.ts';
import { AEAD_ID, type ClientContext, setupClient } from './context.ts';

/** An encapsulated request, and the only way to read its answer. */
export interface SealedRequest {
  readonly bytes: Uint8Array<ArrayBuffer>;
  /** Opens the response. Rejects on a second call. */
  open(response: Uint8Array): Promise<Uint8Array>;
}

/**
 * Seals one request (RFC 9458 §4.3).
 *
 * @example
 * const sealed = await sealRequest(key, encodeRequest(request));
 * const headers = { 'content-type': MediaType.request };
 * const outer = await fetch(relayUrl, { method: 'POST', headers, body: sealed.bytes });
 * const response = decodeResponse(await sealed.open(new Uint8Array(await outer.arrayBuffer())));
 */
export async function sealRequest(config: KeyConfig, plaintext: Uint8Array): Promise<SealedRequest> {
  const context = await setupClient(config, PLAIN);
  const open = once((response: Uint8Array) => {
    const [nonce, sealed] = splitResponse(response, AEAD_ID);
    return context.response(nonce)(sealed);
  });
  return { bytes: concat([context.prefix, await context.seal(plaintext)]), open: async (response) => open(response) };
}

export interface ChunkedExchange {
  /** Plaintext in, the body of the outer request out. */
  readonly seal: TransformStream<Uint8Array, Uint8Array>;
  /** The body of the outer response in, plaintext out. It closes cleanly only after the final chunk has opened. */
  readonly open: TransformStream<Uint8Array, Uint8Array>;
}

/**
 * Starts one chunked request and its response.
 *
 * @example
 * const { seal, open } = await startChunkedExchange(key);
 * const body = await new Response(new Blob([encodeRequest(request)]).stream().pipeThrough(seal)).blob();
 * const outer = await fetch(relayUrl, { method: 'POST', headers: { 'content-type': MediaType.chunkedRequest }, body });
 * const decoder = new ResponseDecoder();
 * for await (const bytes of outer.body.pipeThrough(open)) console.log(decoder.push(bytes));
 * console.log(decoder.end());
 */
export async function startChunkedExchange(config: KeyConfig): Promise<ChunkedExchange> {
  const context = await setupClient(config, CHUNKED);
  return { seal: sealingStream(context), open: openingStream(context) };
}

function sealingStream(context: ClientContext): TransformStream<Uint8Array, Uint8Array> {
  const writer = new ChunkWriter();
  const sealAll = async (chunks: OutgoingChunk[], output: { enqueue(bytes: Uint8Array): void }): Promise<void> => {
    for (const { prefix, plaintext, aad } of chunks)
      output.enqueue(concat([prefix, await context.seal(plaintext, aad)]));
  };
  return new TransformStream({
    start: (output) => output.enqueue(context.prefix),
    transform: (plaintext, output) => sealAll(writer.write(plaintext), output),
    flush: (output) => sealAll(writer.end(new Uint8Array(0)), output),
  });
}

function openingStream(context: ClientContext): TransformStream<Uint8Array, Uint8Array> {
  const reader = new ChunkReader(responseNonceBytes(AEAD_ID), (nonce) => ({ open: context.response(nonce) }));
  return new TransformStream({
    async transform(bytes, output): Promise<void> {
      for (const sealed of reader.push(bytes)) output.enqueue(await reader.keys.open(sealed));
    },
    async flush(output): Promise<void> {
      const sealed = reader.end();
      const plaintext = await reader.keys.open(sealed, FINAL_AAD);
      if (plaintext.length > 0) output.enqueue(plaintext);
    },
  });
}
