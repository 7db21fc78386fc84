import { isDeepStrictEqual } from 'node:util';
import { Budget } from '@tacet/runtime/limits';
import type { Logger } from '@tacet/runtime/log';
import type { GatewayPlan } from './plan.ts';
import { LARGE_REPLY_BYTES, Tenant } from './tenant.ts';
import { type Sample, samplesOf, Usage } from './usage.ts';

/** The tenants by path, across reloads. */
export class Tenants {
  readonly #logger: Logger;
  readonly #largeReplies = new Budget(LARGE_REPLY_BYTES.all);
  readonly #byPath = new Map<string, Tenant>();
  /** Changed or removed tenants, each with the time at which its open requests are cut. */
  readonly #leaving = new Map<Tenant, number>();
  /** Counts outlive a tenant's settings, so that a reload loses nothing billable. */
  readonly #usage = new Map<string, Usage>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** Keeps each tenant whose settings are unchanged, along with its connections. */
  configure(gateways: readonly GatewayPlan[], graceMs: number): void {
    for (const [path, tenant] of this.#byPath) {
      if (gateways.some((plan) => isDeepStrictEqual(plan, tenant.plan))) continue;
      this.#byPath.delete(path);
      this.#leaving.set(tenant, performance.now() + graceMs);
    }
    for (const plan of gateways) {
      if (this.#byPath.has(plan.path)) continue;
      this.#byPath.set(plan.path, new Tenant(plan, this.usage(plan.name), this.#largeReplies, this.#logger));
    }
  }

  find(target = ''): Tenant | undefined {
    return this.#byPath.get(target) ?? this.#byPath.get(target.split('?', 1)[0] ?? '');
  }

  usage(name: string): Usage {
    const usage = this.#usage.get(name) ?? new Usage();
    this.#usage.set(name, usage);
    return usage;
  }

  get busy(): boolean {
    return [...this.#usage.values()].some((usage) => usage.cellsInFlight + usage.streams > 0);
  }

  samples(): Sample[] {
    return [...this.#usage].flatMap(([name, usage]) => samplesOf(name, usage));
  }

  nextSecond(): void {
    for (const tenant of this.#byPath.values()) tenant.nextSecond();
    for (const [tenant, cutAt] of this.#leaving) {
      if (performance.now() < cutAt) continue;
      this.#leaving.delete(tenant);
      void tenant.close();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#byPath.values(), ...this.#leaving.keys()].map((tenant) => tenant.close()));
  }
}
