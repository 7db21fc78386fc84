import { metrics } from '@opentelemetry/api';
import type { Logger } from '@tacet/runtime/log';
import { trustFor } from '@tacet/runtime/net';
import { Agent, request } from 'undici';
import { type Deliver, SENT_AT_ONCE } from './outbox.ts';
import type { AuditTarget } from './settings.ts';

const TIMEOUT_MS = 10_000;
const WARN_EVERY_MS = 60_000;

export interface AuditWebhook {
  readonly send: Deliver;
  setSecret(secret: string | undefined): void;
  /** Cuts off the requests under way, which then count as not delivered. */
  close(): Promise<void>;
}

/** POSTs each record as JSON. Only a 2xx answer counts, and redirects are not followed. */
export function openWebhook(target: AuditTarget, logger: Logger): AuditWebhook {
  const { url } = target;
  let { secret } = target;
  const dispatcher = new Agent({ connections: SENT_AT_ONCE, connect: trustFor(url) });
  const deliveries = metrics.getMeter('tacet').createCounter('tacet_audit_deliveries', {
    description: 'Attempts to deliver a provenance record to the audit webhook, by outcome.',
  });
  for (const outcome of ['delivered', 'failed', 'expired']) deliveries.add(0, { outcome });
  let warnedAt = Number.NEGATIVE_INFINITY;

  function failed(reason: string): false {
    if (dispatcher.destroyed) return false;
    deliveries.add(1, { outcome: 'failed' });
    if (performance.now() - warnedAt >= WARN_EVERY_MS) {
      warnedAt = performance.now();
      logger.warn({ reason }, 'The audit webhook did not take a record. It will be sent again.');
    }
    return false;
  }

  return {
    async send({ id, expiry, body }): Promise<boolean> {
      if (expiry <= Date.now()) {
        deliveries.add(1, { outcome: 'expired' });
        return true;
      }
      try {
        const response = await request(url, {
          method: 'POST',
          headers: {
            'content-type': 'application/json',
            ...(secret && { authorization: `Bearer ${secret}` }),
            'idempotency-key': `"${id}"`,
          },
          body,
          dispatcher,
          signal: AbortSignal.timeout(TIMEOUT_MS),
        });
        await response.body.dump();
        if (response.statusCode > 299) return failed(`HTTP ${response.statusCode}`);
      } catch (error) {
        const { code, name } = error as NodeJS.ErrnoException;
        return failed(typeof code === 'string' ? code : name);
      }
      deliveries.add(1, { outcome: 'delivered' });
      return true;
    },
    setSecret(next): void {
      secret = next;
    },
    close: () => dispatcher.destroy(),
  };
}
