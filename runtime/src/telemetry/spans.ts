import { trace } from '@opentelemetry/api';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import type { Resource } from '@opentelemetry/resources';
import {
  BasicTracerProvider,
  BatchSpanProcessor,
  ParentBasedSampler,
  TraceIdRatioBasedSampler,
} from '@opentelemetry/sdk-trace-base';
import type { TelemetryConfig } from './config.ts';

/** Returns the way to flush and stop. */
export function startSpans(resource: Resource, { otlpUrl, traceRatio }: TelemetryConfig): () => Promise<void> {
  const provider = new BasicTracerProvider({
    resource,
    sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(traceRatio) }),
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url: otlpUrl, timeoutMillis: 3000 }))],
  });
  const installed = trace.setGlobalTracerProvider(provider);
  return () => {
    if (installed) trace.disable();
    return provider.shutdown();
  };
}
