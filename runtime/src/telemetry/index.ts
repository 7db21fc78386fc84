/**
 * Health, metrics and spans, on a listener of their own. Nothing is instrumented automatically and no propagator is
 * installed, so only what the code records leaves the process, and no trace context travels with a request.
 */
export { type TelemetryConfig, telemetrySchema } from './config.ts';
export { startTelemetry, type Telemetry, type TelemetrySubject } from './telemetry.ts';
