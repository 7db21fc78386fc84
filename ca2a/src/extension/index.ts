export { declareExtension } from './card.ts';
export { decodeHandle, encodeHandle, type Handle } from './handle.ts';
export * from './metadata.ts';
