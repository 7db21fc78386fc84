/** A sidecar's health and metrics. They show what its cover hides, so they are served only when asked for. */
import { metrics } from '@opentelemetry/api';
import type { GatewayStatus } from '@tacet/client/session';
import { isLoopback } from '@tacet/runtime/net';
import { startTelemetry, type Telemetry, telemetrySchema } from '@tacet/runtime/telemetry';
import { TacetError } from '@tacet/shared/errors';

interface Observed {
  /** Whether it takes calls. */
  serving(): boolean;
  /** Of the gateways in the settings. One that a caller named would make a label of that caller's choosing. */
  gateways(): Promise<GatewayStatus[]>;
}

export async function observeSidecar(
  { metricsHost, metricsPort }: { metricsHost?: string | undefined; metricsPort?: number | undefined },
  sidecar: Observed,
): Promise<Telemetry | undefined> {
  if (metricsPort === undefined) {
    if (metricsHost === undefined) return undefined;
    throw new TacetError('CONFIG_ERROR', 'A sidecar serves metrics only with --metrics-port. Give that too.');
  }
  const config = telemetrySchema.parse({ metricsHost, metricsPort });
  const local = isLoopback(config.metricsHost);
  if (!local)
    console.error('warning: Whoever reaches or watches the metrics port can tell when this sidecar makes calls.');
  const telemetry = await startTelemetry(config, {
    service: 'tacet-sidecar',
    loopbackNamesOnly: local,
    // One gateway that is down must not take away the others.
    async ready(): Promise<boolean> {
      const gateways = await sidecar.gateways();
      return sidecar.serving() && (gateways.length === 0 || gateways.some(({ fault }) => !fault));
    },
  });

  const meter = metrics.getMeter('tacet');
  const gauge = (name: string, description: string): ReturnType<typeof meter.createObservableGauge> =>
    meter.createObservableGauge(`tacet_sidecar_${name}`, { description });
  const up = gauge('gateway_up', 'Whether the gateway can be called and answers.');
  const open = gauge('open_calls', "Calls that are open on the gateway's lane.");
  const tokens = gauge('tokens', 'Calls that the wallet can pay for now.');
  const sent = meter.createObservableCounter('tacet_sidecar_sent_cells', {
    description: 'Cells sent, cover included.',
  });
  const lost = meter.createObservableCounter('tacet_sidecar_lost_cells', { description: 'Those that got no reply.' });
  meter.addBatchObservableCallback(
    async (result) => {
      for (const status of await sidecar.gateways()) {
        const [labels, now] = [{ gateway: status.gatewayKey }, Date.now()];
        const valid = status.tokens.filter(({ validFrom, validUntil }) => validFrom <= now && now < validUntil);
        result.observe(up, Number(!status.fault), labels);
        result.observe(open, status.openCalls, labels);
        result.observe(
          tokens,
          valid.reduce((sum, each) => sum + each.tokens, 0),
          labels,
        );
        result.observe(sent, status.cellsSent, labels);
        result.observe(lost, status.cellsLost, labels);
      }
    },
    [up, open, tokens, sent, lost],
  );
  return telemetry;
}
