import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { metrics, propagation, trace } from '@opentelemetry/api';
import { expect, it, onTestFinished } from 'vitest';
import { startTelemetry, telemetrySchema } from '../src/telemetry/telemetry.ts';

async function start(config = {}, ready = async () => true) {
  const telemetry = await startTelemetry(telemetrySchema.parse(config), { service: 'test', ready });
  onTestFinished(() => telemetry.close());
  return telemetry;
}

it('readiness follows the service, and health does not', async () => {
  const answers = [async () => true, async () => false, () => Promise.reject(new Error('store down'))];
  const { url } = await start({}, () => answers.shift()!());
  const statuses = [];
  for (const path of ['readyz', 'readyz', 'readyz', 'healthz', 'other'])
    statuses.push((await fetch(`${url}/${path}`)).status);
  expect(statuses).toEqual([200, 503, 503, 200, 404]);
});

it("the API's instruments appear in Prometheus form", async () => {
  const { url } = await start();
  metrics.getMeter('tacet').createCounter('tacet_things').add(3, { kind: 'small' });
  const page = await (await fetch(`${url}/metrics`)).text();
  expect(page).toContain('tacet_things_total{kind="small"} 3');
  expect(page).toMatch(/^tacet_process_resident_memory_bytes \d+/m);
});

it('spans reach the collector by the time it closes, and nothing propagates them', async () => {
  let exported = '';
  const collector = createServer(async (request, response) => {
    exported += await text(request);
    response.end();
  });
  await once(collector.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void collector.close());
  const telemetry = await start({
    otlpUrl: `http://127.0.0.1:${(collector.address() as AddressInfo).port}/v1/traces`,
    traceRatio: '1',
  });
  trace.getTracer('tacet').startSpan('some.work').end();
  expect(propagation.fields()).toEqual([]);
  await telemetry.close();
  expect(exported).toContain('"name":"some.work"');
});

it('a port in use names the flag to change', async () => {
  const { url } = await start();
  await expect(start({ metricsPort: new URL(url).port })).rejects.toThrow('--metrics-port');
});
