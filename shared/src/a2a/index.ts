/**
 * A2A 1.0 JSON-RPC as it travels inside a call: one strict reading of each request, which client and gateway share,
 * so that what one signs or checks is what the agent gets.
 * The edges translate the other dialects to it and back with `read…` and `write…`, which keep every number as written.
 */
export * from './claims.ts';
export { type ReadCard, readAgentCard } from './dialects/card.ts';
export * from './dialects/errors.ts';
export * from './dialects/legacy-card.ts';
export * from './dialects/requests.ts';
export * from './dialects/rest.ts';
export * from './dialects/results.ts';
export * from './errors.ts';
export { FieldError } from './fields.ts';
export * from './json.ts';
export * from './json-parser.ts';
export * from './mailbox.ts';
export * from './methods.ts';
export { normaliseParams } from './params.ts';
export * from './protocol.ts';
export * from './rpc.ts';
export * from './signatures.ts';
export * from './sse.ts';
export * from './walk.ts';
