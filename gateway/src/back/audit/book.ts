/** Provenance records: kept in the store, logged, and delivered at least once to the operator's audit webhook. */
import { randomBytes } from 'node:crypto';
import type { Logger } from '@tacet/runtime/log';
import { TacetError } from '@tacet/shared/errors';
import type { Cipher, Store } from '../../store/index.ts';
import { type Outbox, openLogOutbox } from './outbox.ts';
import type { RecordLog } from './record-log.ts';
import { type AuditConfig, auditTargetOf, DEFAULT_RETENTION_MS } from './settings.ts';
import { storeRecord } from './stored.ts';

export { exportWithProofs, recordCheckpoint } from './export.ts';
export { RecordLog } from './record-log.ts';
export { readRecords } from './stored.ts';

const MAX_RECORD_BYTES = 1024 * 1024;

export interface RecordBook {
  /** Resolves once the record is durable and bound for the audit webhook. If it rejects, either may still happen. */
  keep(record: object): Promise<void>;
  /** The audit webhook's bearer secret, from the next delivery on. */
  setSecret(secret: string | undefined): void;
  /** Leaves the store open. What has not been delivered waits in it. */
  close(): Promise<void>;
}

export interface RecordBookOptions {
  readonly store: Store;
  /** In a fleet: the URL that `store` was opened with, and what encrypts it. */
  readonly redis?: { readonly url: string; readonly cipher: Cipher } | undefined;
  readonly config: AuditConfig;
  readonly log?: Pick<RecordLog, 'sealed'>;
  readonly logger: Logger;
}

export async function openRecordBook(options: RecordBookOptions): Promise<RecordBook> {
  const { store, config } = options;
  const outbox = await openOutbox(options);
  return {
    async keep(record): Promise<void> {
      const body = JSON.stringify(record);
      const bytes = Buffer.from(body);
      if (bytes.length > MAX_RECORD_BYTES) {
        throw new TacetError('RECORD_TOO_LARGE', 'The provenance record is over 1 MiB. Use a shorter chain.');
      }
      const id = newRecordId();
      const expiry = Date.now() + (config.recordRetention ?? DEFAULT_RETENTION_MS);
      // In this order, no crash leaves a record in the store that will never be delivered.
      await outbox?.add({ id, expiry, body });
      const sealed = options.log?.sealed ?? 0;
      // A store that has lost its last records gives their offsets out again, and no later leaf would hold this one.
      if ((await storeRecord(store, record, bytes, expiry)) < sealed) {
        throw new TacetError('STORE_UNAVAILABLE', 'The store has lost records, and cannot log this one. Try again.');
      }
    },
    setSecret: (secret) => outbox?.setSecret(secret),
    close: async () => outbox?.close(),
  };
}

async function openOutbox({
  store,
  redis,
  config,
  logger,
}: RecordBookOptions): Promise<(Outbox & Pick<RecordBook, 'setSecret'>) | undefined> {
  const target = auditTargetOf(config);
  if (!target) return undefined;
  const webhook = (await import('./webhook.ts')).openWebhook(target, logger);
  const queue = redis
    ? await (await import('./queue-outbox.ts')).openQueueOutbox(redis.url, redis.cipher, webhook.send)
    : undefined;
  // In a fleet, the log holds only what an embedded store had yet to deliver when it was moved into Redis.
  const log = openLogOutbox(store, queue ? (delivery) => queue.add(delivery).then(() => true) : webhook.send);
  return {
    add: (queue ?? log).add,
    setSecret: webhook.setSecret,
    async close(): Promise<void> {
      await Promise.all([log.close(), queue?.close(), webhook.close()]);
    },
  };
}

const lastId = { time: 0, count: 0 };

/** Unique across nodes, and in order of time when sorted as text. */
export function newRecordId(): string {
  const time = Date.now();
  lastId.count = time === lastId.time ? lastId.count + 1 : 0;
  lastId.time = time;
  const digits = (value: number, width: number): string => value.toString(16).padStart(width, '0');
  return digits(time, 12) + digits(lastId.count, 4) + randomBytes(8).toString('hex');
}
