import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs } from '@tacet/runtime/limits';
import { Queue, Worker } from 'bullmq';
import type { Redis } from 'ioredis';
import { unavailable } from '../../store/backend.ts';
import type { Cipher } from '../../store/cipher.ts';
import { connect, createClient } from '../../store/redis-client.ts';
import { AUDIT_QUEUE, PING_KEY } from '../../store/redis-layout.ts';
import { Receipts } from '../../store/redis-receipts.ts';
import { parseRedisUrl, type RedisTarget } from '../../store/redis-url.ts';
import { backlogFull, type Deliver, type Delivery, MAX_BACKLOG, type Outbox, SENT_AT_ONCE } from './outbox.ts';

const { name: NAME, prefix: PREFIX } = AUDIT_QUEUE;
// BullMQ would ask for INFO, which a user may lack. The store has checked the version.
const QUEUE = { prefix: PREFIX, skipVersionCheck: true };
const CHECK_EVERY_MS = 500;
// A delivery's own expiry ends its attempts.
const ENDLESS = 2 ** 31 - 1;

// The store reports outages, and a job whose lock is lost is run again.
const ignore = (): void => {};

/** An outbox in BullMQ. Any node sends any record, and takes over those of a node that dies. */
export async function openQueueOutbox(url: string, cipher: Cipher, deliver: Deliver): Promise<Outbox> {
  const seal = (delivery: Delivery): string =>
    cipher.sealItem(NAME, Buffer.from(JSON.stringify(delivery))).toString('base64');
  const send = (job: string): Promise<boolean> =>
    deliver(JSON.parse(cipher.openItem(NAME, Buffer.from(job, 'base64')).toString()));
  const target = parseRedisUrl(url);
  const connection = createClient(target);
  await connect(connection, target);
  const queue = new Queue<string>(NAME, {
    connection,
    ...QUEUE,
    defaultJobOptions: { attempts: ENDLESS, backoff: { type: 'capped' }, removeOnComplete: true, stackTraceLimit: 0 },
    streams: { events: { maxLen: 100 } },
  }).on('error', ignore);
  let backlog = await queue.count().catch((error) => {
    connection.disconnect();
    throw unavailable(error);
  });

  // The store's next write waits for the replicas, and so covers this connection's too. But Sentinel can move the store
  // to a new primary while the old one still takes writes from here.
  const receipts = target.sentinel && new Receipts(connection, target);
  async function enqueue(delivery: Delivery): Promise<void> {
    const { stream } = connection as Redis;
    await queue.add('record', seal(delivery), { jobId: `r${delivery.id}` });
    await receipts?.beat();
    if (receipts && (connection as Redis).stream !== stream) throw new Error('the connection to Redis broke.');
  }

  // A BullMQ worker may stay idle after an outage, if that struck as it started or was a long one of a cluster.
  // So each outage is followed by a new worker, as is each worker that an error has stopped.
  let worker = startWorker(target, send);
  let outage = false;
  let closed = false;
  connection.on('close', () => {
    outage = true;
  });
  const checker = setInterval(async () => {
    // Only a write finds out that a failover has made this connection's server a replica.
    connection.set(PING_KEY, '', 'PX', 1000).catch(ignore);
    const count = await queue.count().catch(ignore);
    if (closed) return;
    if (count !== undefined && (outage || worker.signal.aborted)) {
      worker.abort();
      worker = startWorker(target, send);
    }
    outage = count === undefined;
    backlog = count ?? backlog;
  }, CHECK_EVERY_MS).unref();

  return {
    async add(delivery): Promise<void> {
      if (backlog >= MAX_BACKLOG) throw backlogFull();
      await enqueue(delivery).catch((error) => {
        throw unavailable(error);
      });
    },
    async close(): Promise<void> {
      closed = true;
      clearInterval(checker);
      worker.abort();
      await queue.close().catch(ignore);
      receipts?.close();
      connection.disconnect();
    },
  };
}

/** Aborting the result stops it at once. Its unfinished jobs go back to the queue when their locks run out. */
function startWorker(target: RedisTarget, send: (job: string) => Promise<boolean>): AbortController {
  // A worker has no caller to fail to, so its commands wait for Redis.
  const connection = createClient(target, { maxRetriesPerRequest: null });
  connection.on('error', ignore);
  const worker = new Worker<string>(
    NAME,
    async ({ data }) => {
      if (await send(data)) return;
      // Keeps a large backlog from hammering a webhook that is down.
      await sleep(backoffMs(0));
      throw new Error('Not delivered.');
    },
    {
      connection,
      ...QUEUE,
      concurrency: SENT_AT_ONCE,
      lockDuration: 4000,
      stalledInterval: 1000,
      runRetryDelay: 1000,
      maxStalledCount: ENDLESS,
      settings: { backoffStrategy: (failures: number) => backoffMs(failures - 1) },
    },
  );
  const stopping = new AbortController();
  stopping.signal.addEventListener('abort', () => {
    worker.close(true).catch(ignore);
    connection.disconnect();
  });
  // After most errors BullMQ asks again with no pause. If its first connection to a cluster failed, it does so
  // without ever yielding to the event loop, and the whole process would stand still.
  worker.on('error', () => stopping.abort());
  return stopping;
}
