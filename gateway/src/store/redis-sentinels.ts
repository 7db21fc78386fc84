import { lookup } from 'node:dns/promises';
import { Redis } from 'ioredis';
import ipaddr from 'ipaddr.js';
import { fieldsOf } from './redis-checks.ts';
import { SENTINEL_TIMEOUT_MS } from './redis-client.ts';
import type { RedisTarget, SentinelAccess } from './redis-url.ts';

/** Sentinel promotes no replica that has one of these flags. */
const UNFIT = /\b(s_down|o_down|disconnected)\b/;

/**
 * A primary that Sentinel is replacing does not know it. It sees its replicas leave, and would go on acknowledging writes
 * that its successor never gets. So the sentinels are asked how many replicas a write must reach. A failover takes a
 * majority of them, and so does an answer here: one that is cut off together with the old primary cannot vouch for it.
 */
export class Sentinels {
  readonly #name: string;
  readonly #clients: Redis[];

  constructor({ nodes, access }: RedisTarget, { name, username, password }: SentinelAccess) {
    this.#name = name;
    this.#clients = nodes.map((node) =>
      new Redis({
        ...node,
        username,
        password,
        tls: access.tls,
        lazyConnect: true,
        enableReadyCheck: false,
        retryStrategy: () => SENTINEL_TIMEOUT_MS / 2,
        maxRetriesPerRequest: 0,
        connectTimeout: SENTINEL_TIMEOUT_MS,
        commandTimeout: SENTINEL_TIMEOUT_MS,
        socketTimeout: SENTINEL_TIMEOUT_MS,
        disconnectTimeout: 100,
        // The store reports what follows from a sentinel's silence.
      }).on('error', () => {}),
    );
  }

  /** How many replicas could take this server's place. Rejects unless most sentinels name it as the primary. */
  successorsOf(primary: Redis): Promise<number> {
    const { stream } = primary;
    const majority = Math.floor(this.#clients.length / 2) + 1;
    const counts: number[] = [];
    let [others, replaced] = [0, false];
    return new Promise((resolve, reject) => {
      const ask = async (sentinel: Redis): Promise<void> => {
        const count = await this.#ask(sentinel, stream).catch(() => undefined);
        if (typeof count === 'number') {
          if (counts.push(count) === majority) resolve(Math.max(...counts));
          return;
        }
        replaced ||= count === 'replaced';
        if (++others !== this.#clients.length - majority + 1) return;
        reject(new Error(replaced ? 'Sentinel has named another primary.' : 'most sentinels do not answer.'));
        // For a connection that missed the news of the failover.
        if (replaced && primary.stream === stream) primary.disconnect(true);
      };
      for (const sentinel of this.#clients) void ask(sentinel);
    });
  }

  close(): void {
    for (const client of this.#clients) client.disconnect();
  }

  async #ask(sentinel: Redis, { remoteAddress = '', remotePort }: Redis['stream']): Promise<number | 'replaced'> {
    // In this order, a list that is already the next primary's comes with that primary's address.
    const [replicas, [host, port]] = (await Promise.all([
      sentinel.call('SENTINEL', 'REPLICAS', this.#name),
      sentinel.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', this.#name),
    ])) as [unknown[], [string, string]];
    const ours = ipaddr.process(remoteAddress).toString();
    const named = (await lookup(host, { all: true })).map(({ address }) => ipaddr.process(address).toString());
    if (Number(port) !== remotePort || !named.includes(ours)) return 'replaced';
    return replicas.map(fieldsOf).filter(({ flags = '' }) => !UNFIT.test(flags)).length;
  }
}
