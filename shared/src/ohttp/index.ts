/**
 * Oblivious HTTP (RFC 9458) and its chunked form, synchronous, for Node.
 * Each context serves one request and one response, and throws `MISUSE` if it is used again.
 */
export { AeadId, KdfId, KemId } from '../hpke/ids.ts';
export type { ChunkOpener, ChunkSealer } from './chunks.ts';
export { type ChunkedRequestSealer, ClientKey, type SealedRequest } from './client.ts';
export { REQUEST_OVERHEAD, responseOverhead } from './framing.ts';
export {
  type ChunkedRequestOpener,
  GatewayKey,
  generateSecretKey,
  type OpenedRequest,
  openChunked,
} from './gateway.ts';
export {
  decodeKeyConfig,
  decodeKeyList,
  encodeKeyConfig,
  encodeKeyList,
  type KeyConfig,
  type Suite,
} from './key-config.ts';
