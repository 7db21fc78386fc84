/** Byte strings and QUIC varints. Runs in Node and in browsers. */
export { concat, decodeUtf8, equalBytes, utf8 } from './bytes.ts';
export { ByteQueue } from './queue.ts';
export { Reader } from './reader.ts';
export { encodeVarint, varintSize, writeVarint } from './varint.ts';
