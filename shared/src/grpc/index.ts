/**
 * A2A 1.0's gRPC binding (A2A §10), translated to and from ProtoJSON. Messages are transcoded in steps and users' data is
 * never built as values, so a large one costs what it does in JSON. Generated codecs would do neither.
 * The edges load this only when they first need it.
 */
export { decodeMessage } from './decode.ts';
export { encodeMessage } from './encode.ts';
export { type MessageName, RPCS, SERVICE_PATH } from './schema.ts';
export * from './status.ts';
