import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, Worker } from 'bullmq';
import { unavailable } from '../store/faults.ts';
import { connect, createClient } from '../store/redis-client.ts';
import { parseRedisUrl } from '../store/redis-url.ts';
import { backlogFull, type Delivery, MAX_BACKLOG, type Outbox, retryDelay, SENT_AT_ONCE, type Send } from './outbox.ts';

const NAME = 'audit';
// The braces keep the queue's keys in one cluster slot.
const PREFIX = 'tacet:{bull}';
const COUNT_EVERY_MS = 1000;
// A delivery's own expiry ends its attempts.
const ENDLESS = 2 ** 31 - 1;

/** An outbox in BullMQ. Any node sends any record, and takes over those of a node that dies. */
export async function openQueueOutbox(url: string, send: Send): Promise<Outbox> {
  const target = parseRedisUrl(url);
  const adding = createClient(target);
  await connect(adding, target);
  // A worker has no caller to fail to, so its commands wait for Redis.
  const working = createClient(target, { maxRetriesPerRequest: null });
  const queue = new Queue<Delivery>(NAME, {
    connection: adding,
    prefix: PREFIX,
    defaultJobOptions: { attempts: ENDLESS, backoff: { type: 'capped' }, removeOnComplete: true, stackTraceLimit: 0 },
    streams: { events: { maxLen: 100 } },
  });
  const worker = new Worker<Delivery>(
    NAME,
    async ({ data }) => {
      if (await send(data)) return;
      // Keeps a large backlog from hammering a webhook that is down.
      await sleep(retryDelay(1));
      throw new Error('Not delivered.');
    },
    {
      connection: working,
      prefix: PREFIX,
      concurrency: SENT_AT_ONCE,
      lockDuration: 5000,
      stalledInterval: 2000,
      runRetryDelay: 1000,
      maxStalledCount: ENDLESS,
      settings: { backoffStrategy: retryDelay },
    },
  );
  // The store reports outages, and a job whose lock is lost is run again.
  const ignore = (): void => {};
  queue.on('error', ignore);
  worker.on('error', ignore);
  working.on('error', ignore);

  let backlog = 0;
  const count = async (): Promise<void> => {
    backlog = await queue.count().catch(() => backlog);
  };
  await count();
  const counter = setInterval(count, COUNT_EVERY_MS).unref();

  return {
    async add(delivery) {
      if (backlog >= MAX_BACKLOG) throw backlogFull();
      await queue.add('record', delivery, { jobId: `r${delivery.id}` }).catch((error) => {
        throw unavailable(error);
      });
    },
    async close() {
      clearInterval(counter);
      await Promise.allSettled([worker.close(true), queue.close()]);
      adding.disconnect();
      working.disconnect();
    },
  };
}
