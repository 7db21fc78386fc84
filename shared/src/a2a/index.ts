/**
 * A2A 1.0 JSON-RPC as it travels inside a call: one strict reading of each request, which client and gateway share,
 * so that what one signs or checks is what the agent gets.
 */
export * from './claims.ts';
export * from './errors.ts';
export * from './headers.ts';
export * from './json.ts';
export * from './mailbox.ts';
export * from './params.ts';
export * from './protocol.ts';
export * from './rpc.ts';
export * from './signatures.ts';
export * from './sse.ts';
export * from './walk.ts';
