import { TacetError } from '@tacet/shared/errors';
import type { Redis } from 'ioredis';
import { isRefusal, primaries, type RedisClient } from './redis-client.ts';
import type { RedisTarget } from './redis-url.ts';

const MAX_SKEW_MS = 5000;

/** Redis answers with a map, or with a list of names and values in turn. */
function fieldsOf(reply: unknown): Record<string, string> {
  if (!Array.isArray(reply)) return reply as Record<string, string>;
  return Object.fromEntries(reply.flatMap((name, at) => (at % 2 ? [] : [[name, reply[at + 1]]])));
}

/** Refuses a server that cannot do the job at all. Resolves to whether its clock agrees with this node's. */
export async function checkServers(client: RedisClient, target: RedisTarget): Promise<boolean> {
  const clocks = primaries(client).map(async (node) => {
    const { version = '', mode } = fieldsOf(await node.call('HELLO'));
    if (Number.parseInt(version, 10) < 7) {
      throw new TacetError('CONFIG_ERROR', `Redis at ${target.label} is ${version}. Use 7.0 or later.`);
    }
    if (mode === 'cluster' && !target.cluster) {
      const scheme = target.access.tls ? 'rediss' : 'redis';
      throw new TacetError(
        'CONFIG_ERROR',
        `Redis at ${target.label} is a cluster. Use ${scheme}+cluster:// in its URL.`,
      );
    }
    const asked = Date.now();
    const clock = Number((await node.time())[0]) * 1000;
    return clock + 1000 > asked - MAX_SKEW_MS && clock < Date.now() + MAX_SKEW_MS;
  });
  return !(await Promise.all(clocks)).includes(false);
}

/** Why Redis may forget what it has acknowledged, with the cure. Nothing if it will not. */
export async function riskOfLoss(client: RedisClient, target: RedisTarget): Promise<string | undefined> {
  const risks = new Set((await Promise.all(primaries(client).map(risksOf))).flat());
  if (risks.size === 0) return undefined;
  return (
    `Redis at ${target.label} may lose writes that it has acknowledged, and a call could then run twice: ` +
    `${[...risks].join('; ')}. To use it as it is, pass --redis-may-lose-writes (redisMayLoseWrites: true).`
  );
}

async function risksOf(node: Redis): Promise<string[]> {
  const names = ['maxmemory', 'maxmemory-policy', 'appendonly', 'appendfsync', 'no-appendfsync-on-rewrite'];
  const set = await node.call('CONFIG', 'GET', ...names).then(fieldsOf, (error): Record<string, string> => {
    if (isRefusal(error)) return {};
    throw error;
  });
  if (!set.appendonly) return ['its settings cannot be read (give this user +config|get)'];
  return [
    set.maxmemory !== '0' &&
      set['maxmemory-policy'] !== 'noeviction' &&
      'it evicts keys (set maxmemory-policy noeviction)',
    (set.appendonly !== 'yes' || set.appendfsync !== 'always') &&
      'it does not sync each write (set appendonly yes and appendfsync always)',
    set['no-appendfsync-on-rewrite'] === 'yes' &&
      'it does not sync during a rewrite (set no-appendfsync-on-rewrite no)',
  ].filter((risk) => risk !== false);
}
