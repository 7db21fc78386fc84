/**
 * Oblivious HTTP (RFC 9458) and its chunked form, synchronous, for Node.
 * Each context serves one request and one response, and throws `MISUSE` if it is used again.
 */
export { AeadId, KdfId, KEM_NAMES, KEMS, KemId, type KemName, kemName } from '../hpke/algorithms.ts';
export { loadKem } from '../hpke/index.ts';
export type { ChunkedRequestSealer, ChunkOpener, ChunkSealer } from './chunked.ts';
export { ClientKey } from './client.ts';
export { requestOverhead, responseOverhead, type SealedRequest } from './encapsulation.ts';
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
export { cellGrowth, loadKems, periodKey } from './period-key.ts';
