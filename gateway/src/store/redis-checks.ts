import { messageOf, TacetError } from '@tacet/shared/errors';
import type { Redis } from 'ioredis';
import { isDenied, primaries, type RedisClient } from './redis-client.ts';
import type { RedisTarget } from './redis-url.ts';

const MAX_SKEW_MS = 5000;

/** Redis answers with a map, or with a list of names and values in turn. */
export function fieldsOf(reply: unknown): Record<string, string> {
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
    if (mode === 'sentinel' || (mode === 'cluster' && !target.cluster)) {
      const scheme = target.access.tls ? 'rediss' : 'redis';
      throw new TacetError(
        'CONFIG_ERROR',
        `Redis at ${target.label} is a ${mode}. Use ${scheme}+${mode}:// in its URL.`,
      );
    }
    const asked = Date.now();
    const clock = Number((await node.time())[0]) * 1000;
    return clock + 1000 > asked - MAX_SKEW_MS && clock < Date.now() + MAX_SKEW_MS;
  });
  return !(await Promise.all(clocks)).includes(false);
}

export interface Durability {
  /** Why Redis is known to forget what it has acknowledged, with the cure. */
  readonly risk: string | undefined;
  /** Whether a server keeps its settings from this user, so that there may be risks that are not known. */
  readonly hidden: boolean;
}

export const EVICTS = 'it evicts keys (set maxmemory-policy noeviction)';
const UNSYNCED = 'it does not sync each write (set appendonly yes and appendfsync always)';

export const describeRisks = (target: RedisTarget, risks: Iterable<string>): string =>
  `Redis at ${target.label} may lose writes that it has acknowledged, and a call could then run twice: ` +
  `${[...risks].join('; ')}. To use it as it is, pass --redis-may-lose-writes (redisMayLoseWrites: true).`;

export async function durabilityOf(client: RedisClient, target: RedisTarget): Promise<Durability> {
  const risks = new Set<string>();
  let hidden = false;
  const checks = primaries(client).map(async (node) => {
    const names = ['maxmemory', 'maxmemory-policy', 'appendonly', 'appendfsync', 'no-appendfsync-on-rewrite'];
    const set = await askFields(node, 'CONFIG', 'GET', ...names);
    if (!set.appendonly) {
      hidden = true;
      if (await keepsNoLog(node)) risks.add(UNSYNCED);
      return;
    }
    if (set.maxmemory !== '0' && set['maxmemory-policy'] !== 'noeviction') risks.add(EVICTS);
    if (set.appendonly !== 'yes' || set.appendfsync !== 'always') risks.add(UNSYNCED);
    if (set['no-appendfsync-on-rewrite'] === 'yes') {
      risks.add('it does not sync during a rewrite (set no-appendfsync-on-rewrite no)');
    }
  });
  await Promise.all(checks);
  return { risk: risks.size > 0 ? describeRisks(target, risks) : undefined, hidden };
}

/** Whether Redis shows that `appendonly` is off, by commands outside `@dangerous`. */
async function keepsNoLog(node: Redis): Promise<boolean> {
  // The log's buffer is counted, even when empty, unless the log is off.
  const buffer = (await askFields(node, 'MEMORY', 'STATS'))['aof.buffer'];
  if (buffer !== undefined) return Number(buffer) === 0;
  // From 7.2 on, for a service that has turned MEMORY off.
  return node.call('WAITAOF', 1, 0, 1).then(
    () => false,
    (error) => (isDenied(error) ? messageOf(error).includes('appendonly is disabled') : Promise.reject(error)),
  );
}

/** No fields if Redis will not say. */
function askFields(node: Redis, command: string, ...args: string[]): Promise<Record<string, string>> {
  return node.call(command, ...args).then(fieldsOf, (error) => (isDenied(error) ? {} : Promise.reject(error)));
}
