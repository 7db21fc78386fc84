import { trace } from '@opentelemetry/api';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import type { Resource } from '@opentelemetry/resources';
import {
  BasicTracerProvider,
  BatchSpanProcessor,
  ParentBasedSampler,
  TraceIdRatioBasedSampler,
} from '@opentelemetry/sdk-trace-base';
import { trustFor } from '../net/index.ts';
import type { TelemetryConfig } from './config.ts';

/** Returns the way to flush and stop. */
export function startSpans(resource: Resource, { otlpUrl, traceRatio }: TelemetryConfig): () => Promise<void> {
  // The exporter's own variables for certificates apply only to an agent of its own making.
  const ownTls = Object.keys(process.env).some((name) => /^OTEL_EXPORTER_OTLP_.*(CERTIFICATE|CLIENT_KEY)$/.test(name));
  const httpAgentOptions = otlpUrl && !ownTls ? { keepAlive: true, ...trustFor(otlpUrl) } : undefined;
  const provider = new BasicTracerProvider({
    resource,
    sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(traceRatio) }),
    spanProcessors: [
      new BatchSpanProcessor(new OTLPTraceExporter({ url: otlpUrl, timeoutMillis: 3000, httpAgentOptions })),
    ],
  });
  const installed = trace.setGlobalTracerProvider(provider);
  return () => {
    if (installed) trace.disable();
    return provider.shutdown();
  };
}
