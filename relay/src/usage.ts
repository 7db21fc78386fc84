import { performance } from 'node:perf_hooks';
import { metrics, type Observable } from '@opentelemetry/api';
import type { RelayFault } from '@tacet/runtime/forwarding/answer';

/** One gateway's counts. Plain numbers, since an instrument call for each cell would cost more than routing it. */
export class Usage {
  readonly requests = { cell: 0, stream: 0, tunnel: 0 };
  bytesUp = 0;
  bytesDown = 0;
  trunkCells = 0;
  cellsInFlight = 0;
  streams = 0;
  trunkSockets = 0;
  clientSockets = 0;
  readonly faults = new Map<RelayFault, number>();

  countFault(fault: RelayFault): void {
    this.faults.set(fault, (this.faults.get(fault) ?? 0) + 1);
  }
}

const COUNTERS = {
  tacet_relay_requests: 'Requests passed to a gateway.',
  tacet_relay_bytes: 'Body bytes passed to (up) and from (down) a gateway.',
  tacet_relay_errors: "The relay's own refusals and failures, by status and Proxy-Status error.",
  tacet_relay_trunk_cells: 'Cells that went over a trunk.',
  tacet_relay_worker_busy_seconds: 'Time that a worker process was busy.',
};

const GAUGES = {
  tacet_relay_cells_in_flight: 'Cells waiting for their reply.',
  tacet_relay_streams: 'Open runs, tunnels and large requests.',
  tacet_relay_trunk_sockets: 'Open trunk sockets.',
  tacet_relay_client_sockets: 'Open WebSockets on which clients send cells.',
  tacet_relay_worker_memory_bytes: 'Resident memory of a worker process.',
};

export interface UsageSample {
  readonly name: keyof typeof COUNTERS | keyof typeof GAUGES;
  readonly labels: Readonly<Record<string, string>>;
  readonly value: number;
}

export const isCounter = (sample: UsageSample): boolean => sample.name in COUNTERS;

export function samplesOf(gateway: string, usage: Usage): UsageSample[] {
  const sample = (name: UsageSample['name'], value: number, labels = {}): UsageSample => ({
    name,
    labels: { gateway, ...labels },
    value,
  });
  return [
    ...Object.entries(usage.requests).map(([kind, count]) => sample('tacet_relay_requests', count, { kind })),
    sample('tacet_relay_bytes', usage.bytesUp, { direction: 'up' }),
    sample('tacet_relay_bytes', usage.bytesDown, { direction: 'down' }),
    ...[...usage.faults].map(([{ status, error }, n]) =>
      sample('tacet_relay_errors', n, { status: `${status}`, error }),
    ),
    sample('tacet_relay_trunk_cells', usage.trunkCells),
    sample('tacet_relay_cells_in_flight', usage.cellsInFlight),
    sample('tacet_relay_streams', usage.streams),
    sample('tacet_relay_trunk_sockets', usage.trunkSockets),
    sample('tacet_relay_client_sockets', usage.clientSockets),
  ];
}

/** What the process metrics, which are the parent's, cannot show of a worker. */
export function loadOf(worker: string): UsageSample[] {
  const labels = { worker };
  return [
    { name: 'tacet_relay_worker_busy_seconds', labels, value: performance.eventLoopUtilization().active / 1000 },
    { name: 'tacet_relay_worker_memory_bytes', labels, value: process.memoryUsage.rss() },
  ];
}

/** Adds up the samples that have the same name and labels. */
export function sumSamples(samples: readonly UsageSample[]): UsageSample[] {
  const sums = new Map<string, UsageSample>();
  for (const sample of samples) {
    const key = JSON.stringify([sample.name, sample.labels]);
    sums.set(key, { ...sample, value: sample.value + (sums.get(key)?.value ?? 0) });
  }
  return [...sums.values()];
}

/** Reports the samples through OpenTelemetry until the returned function is called. */
export function observeUsage(read: () => readonly UsageSample[]): () => void {
  const meter = metrics.getMeter('tacet');
  const instruments = new Map<string, Observable>();
  for (const [name, description] of Object.entries(COUNTERS)) {
    instruments.set(name, meter.createObservableCounter(name, { description }));
  }
  for (const [name, description] of Object.entries(GAUGES)) {
    instruments.set(name, meter.createObservableGauge(name, { description }));
  }
  const observe: Parameters<typeof meter.addBatchObservableCallback>[0] = (result) => {
    for (const { name, labels, value } of sumSamples(read())) {
      result.observe(instruments.get(name) as Observable, value, labels);
    }
  };
  meter.addBatchObservableCallback(observe, [...instruments.values()]);
  return () => meter.removeBatchObservableCallback(observe, [...instruments.values()]);
}

/** Each gateway's billable totals. */
export function totalsOf(samples: readonly UsageSample[]): Record<string, { requests: number; bytes: number }> {
  const totals = new Map<string, { requests: number; bytes: number }>();
  for (const { name, labels, value } of samples) {
    if (!labels.gateway) continue;
    const total = totals.get(labels.gateway) ?? { requests: 0, bytes: 0 };
    if (name === 'tacet_relay_requests') total.requests += value;
    if (name === 'tacet_relay_bytes') total.bytes += value;
    totals.set(labels.gateway, total);
  }
  return Object.fromEntries(totals);
}
