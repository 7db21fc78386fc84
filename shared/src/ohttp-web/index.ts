/**
 * An Oblivious HTTP client (RFC 9458, and its chunked form) with Binary HTTP (RFC 9292), for Node and browsers.
 * It seals with X25519, HKDF-SHA256 and AES-128-GCM, and leaves sending to you.
 * It hides who is asking. It hides neither sizes nor times, and does not check where a key came from.
 */
export * from '../bhttp/index.ts';
export { TacetError } from '../errors/index.ts';
export { MediaType } from '../http/index.ts';
export { decodeKeyList, encodeKeyList, type KeyConfig, type Suite } from '../ohttp/key-config.ts';
export { type ChunkedExchange, type SealedRequest, sealRequest, startChunkedExchange } from './client.ts';
