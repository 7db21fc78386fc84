import { z } from 'zod';
import { port } from '../settings.ts';

const RATIO = 'must be a number from 0 to 1';

export const telemetrySchema = z.strictObject({
  metricsHost: z.string().min(1).default('127.0.0.1').describe('The address that serves health and metrics.'),
  metricsPort: port.default(0).describe('The port of /healthz, /readyz and /metrics; 0 picks a free one.'),
  otlpUrl: z
    .url({ protocol: /^https?$/, error: 'must be a URL such as http://127.0.0.1:4318/v1/traces' })
    .optional()
    .describe("An OpenTelemetry collector's OTLP/HTTP traces URL. Without it no spans are made."),
  traceRatio: z
    .union([z.number(), z.string().regex(/^[\d.]+$/, RATIO)], { error: RATIO })
    .transform(Number)
    .pipe(z.number(RATIO).min(0, RATIO).max(1, RATIO))
    .default(0.01)
    .describe('The share of traces that are exported.'),
});

export type TelemetryConfig = z.output<typeof telemetrySchema>;
