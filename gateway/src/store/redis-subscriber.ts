import { Cluster, Redis } from 'ioredis';
import { Listeners } from './backend.ts';
import { FAIL_FAST, type RedisClient } from './redis-client.ts';
import { slotOf } from './redis-receipts.ts';
import type { RedisAddress, RedisTarget } from './redis-url.ts';

const MEND_EVERY_MS = 200;
const PING_EVERY_MS = 2000;

interface Subscription {
  readonly slot: number;
  connection?: Redis;
  listening?: Promise<unknown>;
}

/**
 * Listens to each channel at the one server that its messages are published to (SSUBSCRIBE), so that server's
 * count of receivers is the whole truth, also in a cluster. A connection that breaks is not revived with the
 * channels it once had: those wanted now are placed afresh, as they are when their slot moves.
 */
export class Subscriber {
  readonly #client: RedisClient;
  readonly #target: RedisTarget;
  readonly #listeners = new Listeners();
  readonly #subscriptions = new Map<string, Subscription>();
  readonly #connections = new Map<string, Redis>();
  /** Where there is no cluster: the server that the store's own connection is at, or last was. */
  #server: RedisAddress;
  readonly #timers = [
    setInterval(() => this.#mend(), MEND_EVERY_MS).unref(),
    setInterval(() => this.#ping(), PING_EVERY_MS).unref(),
  ];

  constructor(client: RedisClient, target: RedisTarget) {
    this.#client = client;
    this.#target = target;
    this.#server = target.nodes[0];
    if (!(client instanceof Redis)) return;
    // After a failover the name leads to another server, while the old one may live on and keep its listeners.
    const follow = (): void => {
      const { remoteAddress: host, remotePort: port } = client.stream;
      if (target.sentinel && host && port) this.#server = { host, port };
      this.#hangUp();
    };
    follow();
    client.on('ready', follow);
  }

  async subscribe(channel: string, listener: (message: Uint8Array) => void): Promise<() => void> {
    const subscription = this.#subscriptions.get(channel) ?? { slot: slotOf(channel) };
    this.#subscriptions.set(channel, subscription);
    const remove = this.#listeners.add(channel, listener);
    const stop = (): void => {
      remove();
      if (this.#listeners.has(channel) || this.#subscriptions.get(channel) !== subscription) return;
      this.#subscriptions.delete(channel);
      this.#leave(channel, subscription);
    };
    try {
      await this.#place(channel, subscription);
    } catch (error) {
      stop();
      throw error;
    }
    return stop;
  }

  close(): void {
    for (const timer of this.#timers) clearInterval(timer);
    this.#hangUp();
  }

  #hangUp(): void {
    for (const connection of this.#connections.values()) connection.disconnect();
  }

  #place(channel: string, subscription: Subscription): Promise<unknown> | undefined {
    const connection = this.#connectionFor(subscription.slot);
    if (subscription.connection !== connection) {
      this.#leave(channel, subscription);
      subscription.connection = connection;
      subscription.listening = connection.ssubscribe(channel);
      subscription.listening.catch(() => {
        if (subscription.connection === connection) this.#leave(channel, subscription);
      });
    }
    return subscription.listening;
  }

  #leave(channel: string, subscription: Subscription): void {
    // If this fails, the connection is broken or the slot has moved, and either ends the subscription.
    subscription.connection?.sunsubscribe(channel).catch(() => {});
    subscription.connection = undefined;
  }

  #mend(): void {
    for (const [channel, subscription] of this.#subscriptions) this.#place(channel, subscription);
  }

  /** Silence after a ping trips the socket timeout, which is how a half-open connection is noticed. */
  #ping(): void {
    for (const connection of this.#connections.values()) connection.ping().catch(() => {});
  }

  #connectionFor(slot: number): Redis {
    const owner = (this.#client instanceof Cluster && this.#client.slots[slot]?.[0]) || '';
    const known = this.#connections.get(owner);
    if (known) return known;
    const connection = new Redis({
      ...(owner ? splitAddress(owner) : this.#server),
      ...this.#target.access,
      ...FAIL_FAST,
      // Holds the first subscriptions while connecting. There is no second attempt for them to wait for.
      enableOfflineQueue: true,
      retryStrategy: null,
      enableReadyCheck: false,
      disconnectTimeout: 100,
    });
    connection.on('smessageBuffer', (channel: Buffer, message: Buffer) => {
      this.#listeners.deliver(channel.toString(), message);
    });
    // The store's own connection reports outages.
    connection.on('error', () => {});
    connection.once('end', () => this.#connections.delete(owner));
    this.#connections.set(owner, connection);
    return connection;
  }
}

function splitAddress(text: string): RedisAddress {
  const colon = text.lastIndexOf(':');
  return { host: text.slice(0, colon), port: Number(text.slice(colon + 1)) };
}
