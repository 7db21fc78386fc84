/**
 * An Oblivious HTTP relay (RFC 9458) for one gateway or for many operators' gateways.
 *
 * It passes sealed bytes and holds no key that could open them. It forwards only to configured gateways, builds
 * each request afresh, never sends one twice, and keeps client addresses out of its logs and metrics.
 */
export { tryGateways } from './check.ts';
export { type RelayOptions, relaySchema } from './config.ts';
export { checkRelay, type Relay, startRelay } from './relay.ts';
