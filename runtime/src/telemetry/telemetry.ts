/**
 * Health, metrics and spans, on a listener of their own. Nothing is instrumented automatically and no propagator is
 * installed, so only what the code records leaves the process, and no trace context travels with a request.
 */
import { createServer, type ServerResponse } from 'node:http';
import { isLoopback, listen } from '../net/index.ts';
import type { TelemetryConfig } from './config.ts';

export { type TelemetryConfig, telemetrySchema } from './config.ts';

interface TelemetrySubject {
  /** The `service.name` of metrics and spans. */
  readonly service: string;
  /** Refuses any other `Host`, as a web page has that rebinds its own name to loopback. */
  readonly loopbackNamesOnly?: boolean;
  /** Whether to send this process traffic. A rejection counts as no. */
  ready(): Promise<boolean>;
}

export interface Telemetry {
  /** The origin of `/healthz`, `/readyz` and `/metrics`. */
  readonly url: string;
  /** Exports the remaining spans and stops. */
  close(): Promise<void>;
}

/** Installs the process's OpenTelemetry providers. A meter that was obtained earlier records nothing. */
export async function startTelemetry(config: TelemetryConfig, subject: TelemetrySubject): Promise<Telemetry> {
  const { resourceFromAttributes } = await import('@opentelemetry/resources');
  const resource = resourceFromAttributes({ 'service.name': subject.service });
  const metrics = (await import('./metrics.ts')).startMetrics(resource);
  const stopSpans = config.otlpUrl ? (await import('./spans.ts')).startSpans(resource, config) : undefined;

  const server = createServer(async (request, response) => {
    const path = request.url?.split('?', 1)[0];
    const name = request.headers.host?.replace(/:\d+$/, '') ?? '';
    if (subject.loopbackNamesOnly && !isLoopback(name)) answer(response, 403, 'Ask as localhost or 127.0.0.1.');
    else if (path === '/metrics') metrics.serve(request, response);
    else if (path === '/healthz') answer(response, 200, 'ok');
    else if (path !== '/readyz') answer(response, 404, 'Try /healthz, /readyz or /metrics.');
    else if (await subject.ready().catch(() => false)) answer(response, 200, 'ready');
    else answer(response, 503, 'not ready');
  });
  server.maxConnections = 256;

  async function close(): Promise<void> {
    server.close().closeAllConnections();
    // A collector that is down must not turn a clean stop into a failure.
    await Promise.allSettled([metrics.stop(), stopSpans?.()]);
  }

  try {
    const { url } = await listen(server, { host: config.metricsHost, port: config.metricsPort }, '--metrics-port');
    return { url, close };
  } catch (error) {
    await close();
    throw error;
  }
}

function answer(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { 'content-type': 'text/plain' }).end(`${text}\n`);
}
