import type { RequestListener } from 'node:http';
import { performance } from 'node:perf_hooks';
import { type Meter, metrics } from '@opentelemetry/api';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import type { Resource } from '@opentelemetry/resources';
import { MeterProvider } from '@opentelemetry/sdk-metrics';

export function startMetrics(resource: Resource): { serve: RequestListener; stop(): Promise<void> } {
  const exporter = new PrometheusExporter({ preventServerStart: true, withoutScopeInfo: true });
  const provider = new MeterProvider({ resource, readers: [exporter] });
  const installed = metrics.setGlobalMeterProvider(provider);
  observeProcess(provider.getMeter('tacet'));
  return {
    serve: (request, response) => exporter.getMetricsRequestHandler(request, response),
    stop(): Promise<void> {
      if (installed) metrics.disable();
      return provider.shutdown();
    },
  };
}

function observeProcess(meter: Meter): void {
  meter
    .createObservableGauge('tacet_process_resident_memory_bytes', { description: 'Resident memory.' })
    .addCallback((result) => result.observe(process.memoryUsage.rss()));
  meter
    .createObservableCounter('tacet_process_cpu_seconds', { description: 'User and system CPU time.' })
    .addCallback((result) => {
      const { user, system } = process.cpuUsage();
      result.observe((user + system) / 1e6);
    });
  meter
    .createObservableCounter('tacet_event_loop_busy_seconds', { description: 'Time that the main thread was busy.' })
    .addCallback((result) => result.observe(performance.eventLoopUtilization().active / 1000));
}
