import type { Logger } from '@tacet/runtime/log';
import { TacetError } from '@tacet/shared/errors';
import type { Redis } from 'ioredis';
import { primaries, type RedisClient } from './redis-client.ts';
import type { RedisTarget } from './redis-url.ts';

const MAX_SKEW_MS = 5000;
const LOSS = 'so tokens could be spent twice and calls run twice';

/** Refuses a Redis that cannot do the job, and warns of one that may forget what it has acknowledged. */
export async function checkRedis(client: RedisClient, target: RedisTarget, logger: Logger): Promise<void> {
  const found = await Promise.all(primaries(client).map((node) => risksOf(node, target)));
  for (const risk of new Set(found.flat())) logger.warn(risk);
}

async function risksOf(node: Redis, target: RedisTarget): Promise<string[]> {
  const asked = Date.now();
  const text = await node.info();
  const info = (name: string): string => new RegExp(`^${name}:(.*)$`, 'm').exec(text)?.[1] ?? '';
  const clock = Number(info('server_time_usec')) / 1000;
  const skewed = clock > 0 && (clock < asked - MAX_SKEW_MS || clock > Date.now() + MAX_SKEW_MS);
  if (Number.parseInt(info('redis_version'), 10) < 7) {
    throw new TacetError('CONFIG_ERROR', `Redis at ${target.label} is ${info('redis_version')}. Use 7.0 or later.`);
  }
  if (info('cluster_enabled') === '1' && !target.cluster) {
    const scheme = target.access.tls ? 'rediss' : 'redis';
    throw new TacetError('CONFIG_ERROR', `Redis at ${target.label} is a cluster. Use ${scheme}+cluster:// in its URL.`);
  }
  // Managed services often disable CONFIG.
  const fsync = await node.config('GET', 'appendfsync').then(
    (reply) => Object.values(reply as object).at(-1),
    () => 'unknown',
  );
  return [
    info('maxmemory') !== '0' &&
      info('maxmemory_policy') !== 'noeviction' &&
      `Redis may evict keys, ${LOSS}. Set maxmemory-policy noeviction.`,
    (info('aof_enabled') !== '1' || fsync !== 'always') &&
      `Redis may lose acknowledged writes in a crash, ${LOSS}. Set appendonly yes and appendfsync always.`,
    Number(info('connected_slaves')) > 0 &&
      `Redis replicates asynchronously: a failover may lose acknowledged writes, ${LOSS}.`,
    skewed && "Redis's clock is over 5 s from this node's, so entries expire at the wrong time. Run NTP on both.",
  ].filter((risk) => risk !== false);
}
