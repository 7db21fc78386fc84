import { messageOf } from '@tacet/shared/errors';
import { Cluster, Redis, type RedisOptions } from 'ioredis';
import { unavailable } from './backend.ts';
import type { RedisTarget } from './redis-url.ts';

export type RedisClient = Redis | Cluster;

const TIMEOUT_MS = 5000;
export const SENTINEL_TIMEOUT_MS = 1000;
const reconnectDelay = (attempt: number): number => Math.min(50 * attempt, 500);

/** A command is sent once or refused at once. If its answer is lost, only the caller knows whether to repeat it. */
export const FAIL_FAST = {
  enableOfflineQueue: false,
  autoResendUnfulfilledCommands: false,
  maxRetriesPerRequest: 0,
  commandTimeout: TIMEOUT_MS,
  socketTimeout: TIMEOUT_MS,
} as const;

/** A client that reconnects by itself. It connects on `connect`. */
export function createClient(
  target: RedisTarget,
  onFailure: Partial<Pick<RedisOptions, keyof typeof FAIL_FAST>> = FAIL_FAST,
): RedisClient {
  const { enableOfflineQueue = true, ...rest } = onFailure;
  const options = { ...target.access, ...rest, connectTimeout: TIMEOUT_MS, disconnectTimeout: 100 };
  const common = { enableOfflineQueue, lazyConnect: true };
  if (!target.cluster) {
    return new Redis({
      ...serverOf(target),
      ...options,
      ...common,
      retryStrategy: reconnectDelay,
      // The ready check sends INFO, which a user may lack. A Redis that is still loading refuses commands by itself.
      enableReadyCheck: false,
      // After a failover the old primary lives on as a replica, and its name leads to the new one.
      reconnectOnError: (error) => error.message.startsWith('READONLY'),
    });
  }
  return new Cluster([...target.nodes], {
    ...common,
    redisOptions: { ...options, enableReadyCheck: false },
    clusterRetryStrategy: reconnectDelay,
    // Above 0, these resend a command whose connection broke. Redirections, which nothing has run, are still followed.
    retryDelayOnFailover: 0,
    retryDelayOnClusterDown: 0,
    slotsRefreshInterval: 1000,
    slotsRefreshTimeout: TIMEOUT_MS,
  });
}

function serverOf({ nodes, sentinel, access: { tls } }: RedisTarget): RedisOptions {
  if (!sentinel) return nodes[0];
  return {
    sentinels: nodes.map((node) => ({ ...node })),
    name: sentinel.name,
    sentinelUsername: sentinel.username,
    sentinelPassword: sentinel.password,
    sentinelTLS: tls,
    enableTLSForSentinelMode: tls !== undefined,
    sentinelCommandTimeout: SENTINEL_TIMEOUT_MS,
    sentinelRetryStrategy: reconnectDelay,
    sentinelReconnectStrategy: () => SENTINEL_TIMEOUT_MS,
    // Only the servers that the operator has named get the sentinels' password.
    updateSentinels: false,
    // Hangs up as soon as a sentinel announces a new primary.
    failoverDetector: true,
  };
}

/** Connects for the first time, or closes the client and says why not. */
export async function connect(client: RedisClient, target: RedisTarget): Promise<void> {
  let fail: (error: unknown) => void = () => {};
  const failed = new Promise<never>((_, reject) => {
    fail = reject;
  });
  client.on('error', fail);
  try {
    await Promise.race([failed, client.connect()]);
  } catch (error) {
    client.disconnect();
    const cause = (error as { lastNodeError?: unknown }).lastNodeError ?? error;
    const reason = messageOf(cause) || (cause as NodeJS.ErrnoException).code;
    const cure = target.sentinel ? `the sentinels are up and watch "${target.sentinel.name}"` : 'Redis is up';
    throw unavailable(`cannot connect to Redis at ${target.label} (${reason}). Check --redis, and that ${cure}.`);
  }
}

/** Whether Redis has refused a command to this user, or has it turned off, as managed services do. */
export const isDenied = (error: unknown): boolean => /^(NOPERM|ERR)\b/.test(messageOf(error));

export const primaries = (client: RedisClient): Redis[] =>
  client instanceof Cluster ? client.nodes('master') : [client];

/** The keys that match, a page at a time. A key may come twice. */
export async function* scanKeys(client: RedisClient, pattern: string): AsyncGenerator<string[]> {
  if (client.status !== 'ready') throw new Error('Redis is not connected.');
  for (const node of primaries(client)) {
    let cursor = '0';
    do {
      const [next, keys] = await node.scan(cursor, 'MATCH', pattern, 'COUNT', 1000);
      cursor = next;
      if (keys.length > 0) yield keys;
    } while (cursor !== '0');
  }
}
