import { metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { faultOf } from '@tacet/runtime/log';
import type { Operation } from '@tacet/shared/call';
import type { Handler } from '../service.ts';

/** Counts and times calls by operation and outcome, and by nothing that a caller chooses. */
export class CallTelemetry {
  readonly #tracer = trace.getTracer('tacet');
  readonly #opened = metrics
    .getMeter('tacet')
    .createCounter('tacet_gateway_calls', { description: 'First frames, by operation and by admission or refusal.' });

  opened(operation: Operation, outcome: string): void {
    this.#opened.add(1, { operation, outcome });
  }

  /** A span lasts until the reply starts. It has no parent: no trace context crosses the relay. */
  traced(handle: Handler): Handler {
    return async (call) => {
      const span = this.#tracer.startSpan(call.opening.operation, { root: true });
      try {
        const reply = await handle(call);
        span.setAttribute('http.response.status_code', reply.status);
        return reply;
      } catch (error) {
        span.setStatus({ code: SpanStatusCode.ERROR, message: faultOf(error).code });
        throw error;
      } finally {
        span.end();
      }
    };
  }
}
