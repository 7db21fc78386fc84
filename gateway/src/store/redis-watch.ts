import type { Logger } from '@tacet/runtime/log';
import { type Recover, STORE_FORMAT, unavailable } from './backend.ts';
import { Bookmark } from './bookmark.ts';
import { describeRisks, durabilityOf, EVICTS } from './redis-checks.ts';
import type { RedisClient } from './redis-client.ts';
import { CANARY_KEYS, FORMAT_KEY } from './redis-layout.ts';
import type { ConfirmedWrites, Receipts } from './redis-receipts.ts';
import type { RedisTarget } from './redis-url.ts';

const BEAT_MS = 500;
const RECHECK_SETTINGS_MS = 30_000;
/** Nodes read the stored keys twice a second, and calls that were opened under the old ones are still on their way. */
const SETTLE_MS = 2000;
/** The `volatile` policies evict only keys that expire. */
const CANARY_TTL_MS = 20 * 365 * 86_400_000;

/**
 * Keeps asking whether Redis is still one that calls may rest on: that it holds what it has acknowledged, and is set to
 * go on doing so. A failover can change either.
 */
export class DurabilityWatch {
  readonly #client: RedisClient;
  readonly #receipts: Receipts;
  readonly #logger: Logger;
  readonly #target: RedisTarget;
  readonly #mayLoseWrites: boolean | undefined;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;
  #risk: string | undefined;
  #settingsHidden = false;
  #canaries: 'unset' | 'set' | 'evicted' = 'unset';
  #recheckAt = 0;
  #settledAt = 0;

  constructor(
    client: RedisClient,
    target: RedisTarget,
    receipts: Receipts,
    logger: Logger,
    { redisMayLoseWrites }: { readonly redisMayLoseWrites?: boolean | undefined },
  ) {
    this.#client = client;
    this.#receipts = receipts;
    this.#logger = logger;
    this.#target = target;
    this.#mayLoseWrites = redisMayLoseWrites;
    client.on('ready', () => {
      this.#recheckAt = 0;
    });
  }

  /** Throws while no call may start. */
  assertSound(): void {
    if (this.#risk || this.#canaries === 'evicted') throw unavailable('Redis is set so that it may lose writes.');
    if (this.#receipts.lostSince !== undefined || performance.now() < this.#settledAt) {
      throw unavailable('Redis has lost writes, and the keys are being replaced.');
    }
  }

  async start(recover: Recover, bookmarkFile: string): Promise<void> {
    const bookmark = new Bookmark<ConfirmedWrites>(bookmarkFile);
    const earlier = bookmark.read();
    if (earlier?.counts)
      await this.#receipts.checkEarlier(earlier).catch((error) => Promise.reject(unavailable(error)));
    await this.#recover(recover, 0);
    this.#receipts.bookmark = bookmark;
    const beat = async (): Promise<void> => {
      // The store reports outages, and the next beat tries again.
      await this.#receipts.beat().catch(() => {});
      await this.#recover(recover, SETTLE_MS).catch(() => {});
      await this.#recheckSettings().catch(() => {});
      await this.#checkCanaries().catch(() => {});
      if (!this.#stopped) this.#timer = setTimeout(beat, BEAT_MS).unref();
    };
    await beat();
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#receipts.bookmark?.close();
    this.#receipts.bookmark = undefined;
  }

  async #recover(recover: Recover, settleMs: number): Promise<void> {
    const since = this.#receipts.lostSince;
    if (since === undefined) return;
    await this.#client.set(FORMAT_KEY, STORE_FORMAT, 'NX');
    await recover(since);
    if (this.#canaries === 'set') this.#canaries = 'unset';
    this.#settledAt = performance.now() + settleMs;
    this.#receipts.restart();
  }

  async #recheckSettings(): Promise<void> {
    if (this.#mayLoseWrites || (!this.#risk && performance.now() < this.#recheckAt)) return;
    const { risk, hidden } = await durabilityOf(this.#client, this.#target);
    this.#settingsHidden = hidden;
    if (risk && !this.#risk) this.#logger.error(`Calls are refused. ${risk}`);
    this.#risk = risk;
    this.#recheckAt = performance.now() + RECHECK_SETTINGS_MS;
  }

  /** Where the settings are hidden, eviction shows only in keys that go while later writes stay. */
  async #checkCanaries(): Promise<void> {
    if (!this.#settingsHidden || this.#canaries === 'evicted') return;
    const [client, receipts] = [this.#client, this.#receipts];
    // EXISTS does not count as a use of the key.
    const found = await Promise.all(CANARY_KEYS.map((key) => client.exists(key)));
    const missing = CANARY_KEYS.filter((_, index) => !found[index]);
    if (this.#canaries === 'unset') {
      await Promise.all(missing.map((key) => receipts.confirm(key, () => client.set(key, '', 'PX', CANARY_TTL_MS))));
      await receipts.beat();
      this.#canaries = 'set';
    } else if (missing.length > 0) {
      // A restore takes the counter back too.
      await receipts.beat();
      if (receipts.lostSince !== undefined) return;
      this.#canaries = 'evicted';
      receipts.lostSince = Date.now();
      this.#logger.error(`Calls are refused until this node is restarted. ${describeRisks(this.#target, [EVICTS])}`);
    }
  }
}
