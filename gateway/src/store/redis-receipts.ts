import { randomBytes } from 'node:crypto';
import { Cluster, Command, type Redis } from 'ioredis';
import type { Bookmark } from './bookmark.ts';
import { isDenied, type RedisClient } from './redis-client.ts';
import { COUNT_BATCH, seenKey } from './redis-layout.ts';
import { Sentinels } from './redis-sentinels.ts';
import type { RedisTarget } from './redis-url.ts';

/** Longer than any key is in use, so a count that has expired guards nothing. */
const COUNT_TTL_MS = 30 * 86_400_000;
const REPLICA_PATIENCE_MS = 1000;
const RECOUNT_MS = 1000;
const ROLL_CALL_EVERY_MS = 30_000;
const ROLL_CALL_MS = 100;

/** How many batches of writes Redis has confirmed to one process. */
export interface ConfirmedWrites {
  readonly id: string;
  /** By the hash tag that puts the count on one shard. */
  readonly counts: Record<string, number>;
  /** When the last was confirmed. */
  at: number;
}

interface Shard {
  batch?: Promise<void> | undefined;
  replicas?: { readonly count: Promise<number>; readonly stream: unknown; until: number } | undefined;
  /** While set, a replica is not answering, and a write would only queue behind the wait for it. */
  lagging?: boolean;
}

export const slotOf = (key: string): number => new Command('get', [key]).getSlot() ?? 0;
const fresh = (): ConfirmedWrites => ({ id: randomBytes(12).toString('base64url'), counts: {}, at: Date.now() });

/**
 * Makes sure that writes stay written. The writes of one turn are followed, on the same connection, by a step of this
 * process's own counter and a wait for the replicas. Redis keeps and replicates writes in order, so a counter that is
 * lower than it was means that writes are lost, and one that is not means that none are.
 */
export class Receipts {
  /** Set once a counter has gone back, to the time of the last write that Redis had confirmed. */
  lostSince: number | undefined;
  bookmark: Bookmark<ConfirmedWrites> | undefined;
  readonly #client: RedisClient;
  readonly #sentinels: Sentinels | undefined;
  readonly #shards = new WeakMap<Redis, Shard>();
  #seen = fresh();
  #tags: string[] = [];

  constructor(client: RedisClient, target: RedisTarget) {
    this.#client = client;
    this.#sentinels = target.sentinel && new Sentinels(target, target.sentinel);
  }

  /** Sends `write`, which changes `key`, and resolves to its result once that is safe. */
  async confirm<T>(key: string, write: () => Promise<T>): Promise<T> {
    const slot = this.#client instanceof Cluster ? slotOf(key) : 0;
    const node = this.#nodeOf(slot);
    const shard = this.#shardOf(node);
    if (shard.lagging) throw new Error("a replica of Redis's does not answer.");
    if (!shard.batch) {
      // The commands of one turn leave in one packet, and so share one of Redis's syncs.
      const { stream } = node;
      stream?.cork();
      shard.batch = new Promise<void>((resolve) => process.nextTick(resolve)).then(() => {
        shard.batch = undefined;
        const confirmed = this.#confirmBatch(node, shard);
        stream?.uncork();
        return confirmed;
      });
    }
    const [result] = await Promise.all([write(), shard.batch]);
    // A write that was redirected went to another server than its receipt.
    return this.#nodeOf(slot) === node ? result : this.confirm(key, async () => result);
  }

  /** Steps the counter on every shard. */
  async beat(): Promise<void> {
    await Promise.all(this.#shardTags().map((tag) => this.confirm(seenKey(tag, ''), async () => {})));
  }

  /** Checks that Redis still holds what an earlier process of this node saw. */
  async checkEarlier({ id, counts, at }: ConfirmedWrites): Promise<void> {
    if (at + COUNT_TTL_MS < Date.now()) return;
    for (const [tag, count] of Object.entries(counts)) {
      if (Number(await this.#client.get(seenKey(tag, id))) < count) this.lostSince ??= at;
    }
  }

  /** Counts afresh, once a loss has been dealt with. */
  restart(): void {
    this.#seen = fresh();
    this.lostSince = undefined;
  }

  close(): void {
    this.#sentinels?.close();
  }

  async #confirmBatch(node: Redis, shard: Shard): Promise<void> {
    const seen = this.#seen;
    const tag = this.#shardTags().find((each) => this.#nodeOf(slotOf(seenKey(each, ''))) === node) ?? '0';
    const before = seen.counts[tag] ?? 0;
    const stepped = node.eval(COUNT_BATCH, 1, seenKey(tag, seen.id), before, COUNT_TTL_MS) as Promise<number>;
    const [count] = await Promise.all([stepped, this.#waitForReplicas(node, shard)]);
    if (seen !== this.#seen) return;
    if (count === 0) this.lostSince ??= seen.at;
    // Until a loss has been dealt with, the note keeps the proof of it for the next start.
    if (this.lostSince !== undefined) return;
    seen.counts[tag] = Math.max(count, seen.counts[tag] ?? 0);
    seen.at = Date.now();
    this.bookmark?.write(seen);
  }

  async #waitForReplicas(node: Redis, shard: Shard): Promise<void> {
    const { stream } = node;
    const wanted = await this.#replicasOf(node, shard);
    if (wanted === 0) return;
    const confirmed = await node.wait(wanted, REPLICA_PATIENCE_MS);
    if (node.stream !== stream) throw new Error('the connection to Redis broke.');
    if (confirmed >= wanted) return;
    shard.replicas = undefined;
    // One that Redis has dropped meanwhile is not waited for.
    if (confirmed >= (await this.#replicasOf(node, shard)) && node.stream === stream) return;
    if (!shard.lagging) void this.#whileLagging(node, shard);
    throw new Error("a replica of Redis's does not answer.");
  }

  async #whileLagging(node: Redis, shard: Shard): Promise<void> {
    shard.lagging = true;
    try {
      let wanted: number;
      do wanted = await this.#replicasOf(node, shard);
      while ((await node.wait(wanted, ROLL_CALL_MS)) < wanted);
    } catch {
      // The next write finds out how things stand.
    }
    shard.lagging = false;
  }

  #replicasOf(node: Redis, shard: Shard): Promise<number> {
    const known = shard.replicas;
    if (known && known.stream === node.stream && performance.now() < known.until) return known.count;
    const replicas = {
      stream: node.stream,
      until: performance.now() + RECOUNT_MS,
      count: node.info('replication').then(
        (text) => text.match(/^slave\d+:.*state=online/gm)?.length ?? 0,
        (error): Promise<number> => {
          if (!isDenied(error)) throw error;
          // A user who may not ask counts those that answer. That holds up the connection, so it is done seldom.
          replicas.until += ROLL_CALL_EVERY_MS;
          return node.wait(1000, ROLL_CALL_MS);
        },
      ),
    };
    const successors = this.#sentinels?.successorsOf(node);
    if (successors) replicas.count = Promise.all([replicas.count, successors]).then((counts) => Math.max(...counts));
    shard.replicas = replicas;
    return replicas.count;
  }

  #shardOf(node: Redis): Shard {
    const shard = this.#shards.get(node) ?? {};
    this.#shards.set(node, shard);
    return shard;
  }

  #nodeOf(slot: number): Redis {
    const client = this.#client;
    if (!(client instanceof Cluster)) return client;
    const owner = client.slots[slot]?.[0];
    const node = client.nodes('master').find(({ options }) => `${options.host}:${options.port}` === owner);
    if (!node) throw new Error('Redis is not connected.');
    return node;
  }

  /** The lowest number that hashes to each shard. A replica that takes over has the same slots, and so the same tag. */
  #shardTags(): string[] {
    const client = this.#client;
    if (!(client instanceof Cluster)) return ['0'];
    const ownerOf = (tag: string): string | undefined => client.slots[slotOf(seenKey(tag, ''))]?.[0];
    if (new Set(this.#tags.map(ownerOf)).size === client.nodes('master').length) return this.#tags;
    const left = new Set(client.slots.map((servers) => servers[0]));
    left.delete(undefined);
    this.#tags = [];
    for (let number = 0; left.size > 0; number++) {
      if (left.delete(ownerOf(String(number)))) this.#tags.push(String(number));
    }
    return this.#tags;
  }
}
