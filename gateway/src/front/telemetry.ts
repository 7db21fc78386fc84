import { metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { faultOf } from '@tacet/runtime/log';
import type { Operation } from '@tacet/shared/call';
import type { Handler } from '../service.ts';
import type { Edges } from './edge/host.ts';
import { type EdgeStats, LATENESS_MS } from './edge/protocol.ts';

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

/** Reports the edge's counts and a gateway's table's size whenever metrics are read. Returns a function that stops it. */
export function observe(
  edges: Edges,
  server: 'gateway' | 'hub',
  table?: { size: number; heldBytes: number },
): () => void {
  const meter = metrics.getMeter('tacet');
  const counter = (name: string, description: string): ReturnType<typeof meter.createObservableCounter> =>
    meter.createObservableCounter(`tacet_${server}_${name}`, { description });
  const instruments = {
    replies: counter('replies', 'Held replies that have left.'),
    late: counter('late_replies', 'Held replies that left more than over_ms after their instant.'),
    shed: counter('shed_cells', 'Cells refused unopened because the gateway was overloaded.'),
    refused: counter('refused_cells', 'Cells refused for their size, key or ciphertext.'),
    runs: counter('runs', 'Runs served.'),
    open: meter.createObservableGauge('tacet_gateway_open_calls', { description: 'Calls that this node holds.' }),
    held: meter.createObservableGauge('tacet_gateway_buffered_bytes', {
      description: 'Bytes buffered for those calls.',
    }),
  };
  const all = Object.values(instruments);
  const read: Parameters<typeof meter.addBatchObservableCallback>[0] = async (result) => {
    const stats = await edges.stats();
    const sum = (pick: (each: EdgeStats) => number): number => stats.reduce((total, each) => total + pick(each), 0);
    for (const name of ['replies', 'shed', 'refused', 'runs'] as const) {
      const count = sum((each) => each[name]);
      result.observe(instruments[name], count);
    }
    for (const [index, ms] of LATENESS_MS.entries()) {
      const count = sum(({ late }) => late[index] ?? 0);
      result.observe(instruments.late, count, { over_ms: ms });
    }
    if (!table) return;
    result.observe(instruments.open, table.size);
    result.observe(instruments.held, table.heldBytes);
  };
  meter.addBatchObservableCallback(read, all);
  return () => meter.removeBatchObservableCallback(read, all);
}
