/**
 * Plumbing that the relay, the gateway and the client have in common: listeners, files, settings, logs, telemetry,
 * threads, limits and forwarding. It never opens a cell. Each part is imported by its own path, so nothing loads unasked.
 */
export type { Logger } from './log.ts';
