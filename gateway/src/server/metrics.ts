import { metrics } from '@opentelemetry/api';
import type { CallTable } from '../front/calls/table.ts';
import type { Edges } from '../front/edge/host.ts';
import { type EdgeStats, LATENESS_MS } from '../front/edge/protocol.ts';

/** Reports the edge's counts and the table's size whenever metrics are read. Returns a function that stops it. */
export function observe(edges: Edges, table: CallTable): () => void {
  const meter = metrics.getMeter('tacet');
  const counter = (name: string, description: string): ReturnType<typeof meter.createObservableCounter> =>
    meter.createObservableCounter(`tacet_gateway_${name}`, { description });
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
      result.observe(
        instruments[name],
        sum((each) => each[name]),
      );
    }
    for (const [index, ms] of LATENESS_MS.entries()) {
      result.observe(
        instruments.late,
        sum(({ late }) => late[index] ?? 0),
        { over_ms: ms },
      );
    }
    result.observe(instruments.open, table.size);
    result.observe(instruments.held, table.heldBytes);
  };
  meter.addBatchObservableCallback(read, all);
  return () => meter.removeBatchObservableCallback(read, all);
}
