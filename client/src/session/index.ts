/** The caller's side in ProtoJSON, without the SDK, for the command line. */
export type { PrivateAgent } from '../calls/agent.ts';
export { addressesIn, checkSignature, privateInterfaces } from '../calls/card.ts';
export { readUndelivered } from '../push/undelivered.ts';
export { Caller, type GatewayStatus } from './caller.ts';
export { addresses, agentSchema, sessionSchema, sessionShape } from './options.ts';
