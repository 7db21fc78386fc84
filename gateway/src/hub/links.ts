import { isDeepStrictEqual } from 'node:util';
import { type BatchObservableCallback, metrics } from '@opentelemetry/api';
import { steadyNow, timerClock } from '@tacet/runtime/clock';
import type { Logger } from '@tacet/runtime/log';
import { secureRandom } from '@tacet/shared/pacing';
import type { HubShape } from './fit.ts';
import { GatewayLink } from './link.ts';
import type { LinkPlan } from './settings.ts';
import { Connections } from './wire.ts';

/** A hub node's links on the real clock, by their gateways' keys, across reloads. */
export class Links {
  readonly #links = new Map<string, { link: GatewayLink; wire: Connections }>();
  readonly #retired = new Map<Connections, NodeJS.Timeout>();
  readonly #shape: () => HubShape;
  readonly #logger: Logger;
  readonly #stopObserving = this.#observe();

  constructor(shape: () => HubShape, logger: Logger) {
    this.#shape = shape;
    this.#logger = logger;
  }

  get(gatewayKey: string): GatewayLink | undefined {
    return this.#links.get(gatewayKey)?.link;
  }

  /** Settles once every link has tried for its directory. */
  get started(): Promise<unknown> {
    return Promise.all([...this.#links.values()].map(({ link }) => link.started));
  }

  /** A gateway that stays keeps its schedule and its directory, and its connections too unless their settings differ. */
  configure(plans: readonly LinkPlan[]): void {
    for (const [key, { link, wire }] of this.#links) {
      if (plans.some(({ gatewayKey }) => gatewayKey === key)) continue;
      this.#links.delete(key);
      link.close();
      void wire.close();
    }
    for (const { gatewayKey, upstream, schedule } of plans) {
      const known = this.#links.get(gatewayKey);
      const wire = known && isDeepStrictEqual(known.wire.upstream, upstream) ? known.wire : new Connections(upstream);
      if (known && wire !== known.wire) this.#retire(known.wire);
      const report = (fault: string | undefined): void =>
        fault
          ? this.#logger.warn({ gateway: gatewayKey }, fault)
          : this.#logger.info({ gateway: gatewayKey }, 'The gateway is being served.');
      const real = { clock: timerClock(steadyNow), date: Date.now, random: secureRandom };
      const link = known?.link ?? new GatewayLink({ gatewayKey, wire, schedule, shape: this.#shape, report, ...real });
      link.wire = wire;
      link.schedule.settings = schedule;
      this.#links.set(gatewayKey, { link, wire });
    }
  }

  async close(): Promise<void> {
    this.#stopObserving();
    for (const { link } of this.#links.values()) link.close();
    for (const timer of this.#retired.values()) clearTimeout(timer);
    const wires = [...[...this.#links.values()].map(({ wire }) => wire), ...this.#retired.keys()];
    await Promise.all(wires.map((wire) => wire.close()));
  }

  /** The cells that it has sent still get their answers. */
  #retire(wire: Connections): void {
    const close = (): void => {
      this.#retired.delete(wire);
      void wire.close();
    };
    this.#retired.set(wire, setTimeout(close, wire.upstream.timeoutMs));
  }

  #observe(): () => void {
    const meter = metrics.getMeter('tacet');
    const cells = meter.createObservableCounter('tacet_hub_link_cells', {
      description:
        'Cells on the link to a gateway: forwarded, cover, dropped from the queue, answered late, or failed.',
    });
    const rate = meter.createObservableGauge('tacet_hub_link_rate', { description: "A link's cells in each tick." });
    const up = meter.createObservableGauge('tacet_hub_link_up', {
      description: 'Whether the gateway last served a directory that is its own and fits the hub.',
    });
    const read: BatchObservableCallback = (result) => {
      for (const [gateway, { link }] of this.#links) {
        for (const [kind, count] of Object.entries(link.counts)) result.observe(cells, count, { gateway, kind });
        result.observe(rate, link.schedule.rate, { gateway });
        result.observe(up, Number(link.up), { gateway });
      }
    };
    meter.addBatchObservableCallback(read, [cells, rate, up]);
    return () => meter.removeBatchObservableCallback(read, [cells, rate, up]);
  }
}
