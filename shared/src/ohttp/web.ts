/**
 * An Oblivious HTTP client (RFC 9458, and its chunked form) with Binary HTTP (RFC 9292), for Node and browsers.
 * It seals with X25519 or X-Wing, HKDF-SHA256 and AES-128-GCM, and leaves sending to you.
 * It hides who is asking. It hides neither sizes nor times, and does not check where a key came from.
 */
import { AeadId } from '../hpke/algorithms.ts';
import { setupSender, webCrypto } from '../hpke/web-crypto.ts';
import { sealChunkedRequest } from './chunked.ts';
import { CHUNKED, Encapsulation, PLAIN } from './encapsulation.ts';
import { chooseAead, type KeyConfig } from './key-config.ts';

export * from '../bhttp/index.ts';
export { TacetError } from '../errors/index.ts';
export { MediaType } from '../http/index.ts';
export { decodeKeyList, encodeKeyList, type KeyConfig, type Suite } from './key-config.ts';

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
  const form = new Encapsulation(webCrypto, config, chooseAead(config, AeadId.aes128Gcm), PLAIN);
  const { bytes, open } = form.sealRequest(await setupSender(config, form.info), plaintext);
  return { bytes: await bytes, open: async (response) => open(response) };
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
  const form = new Encapsulation(webCrypto, config, chooseAead(config, AeadId.aes128Gcm), CHUNKED);
  const request = sealChunkedRequest(form, await setupSender(config, form.info));
  const response = request.response();
  return {
    seal: new TransformStream({
      start: (output) => output.enqueue(request.header),
      transform: (plaintext, output) => enqueue(output, [request.seal(plaintext)]),
      flush: (output) => enqueue(output, [request.final(new Uint8Array(0))]),
    }),
    open: new TransformStream({
      transform: (bytes, output) => enqueue(output, response.push(bytes)),
      flush: (output) => enqueue(output, [response.end()]),
    }),
  };
}

async function enqueue(output: { enqueue(bytes: Uint8Array): void }, pieces: Promise<Uint8Array>[]): Promise<void> {
  for (const piece of await Promise.all(pieces)) if (piece.length > 0) output.enqueue(piece);
}
