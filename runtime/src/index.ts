/**
 * Plumbing that the relay, the gateway and the client have in common: listeners, files, settings, logs, telemetry,
 * threads and limits. It knows nothing of the protocol. Each part is imported by its own path, so nothing loads unasked.
 */
export type { Logger } from './log.ts';
