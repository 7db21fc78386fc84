import { hkdfSync } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { faultOf, type Logger, silentLogger } from '@tacet/runtime/log';
import { base64url } from '@tacet/shared/bytes';
import { type CellShape, type Directory, periodAt, signDirectory, type VoucherPeriod } from '@tacet/shared/directory';
import { encodeKeyConfig, GatewayKey, generateSecretKey, loadKem } from '@tacet/shared/ohttp';
import { keyEntries } from '@tacet/shared/tlog';
import type { Identity } from '../../state/identity.ts';
import {
  type HeldPeriod,
  type HeldTokenKey,
  type HeldVoucherPeriod,
  type KeyState,
  readSchedule,
  retired,
  type Schedule,
  writeSchedule,
} from './schedule.ts';
import { Vault } from './vault.ts';

const MAX_OVERLAP_MS = 5 * 60_000;
/** The longest that a retirement keeps a caller silent: a relay's cache, a refresh and the delay, with room to spare. */
const RETIREMENT_MS = 3 * 60_000;
/** How often a node reads the stored schedule. */
export const SYNC_MS = 500;

/** Past this, the store may have dropped as expired some markers and spent tokens that count again. */
const MAX_SET_BACK_MS = 5 * 60_000;
const LOST_SEAL =
  'The seal of the stored keys is not in this data folder, and no other node has it, so the keys are retired. ' +
  'That is expected after a restore, or when all nodes of a fleet start with empty folders.';

export interface RingSettings {
  readonly periodMs: number;
  readonly cell: CellShape;
  /** X25519 if absent. */
  readonly kemId?: number;
  makeTokenKeys(live: readonly HeldTokenKey[]): Promise<HeldTokenKey[]>;
  /** Absent if the gateway signs no tokens. A voucher period lasts `keyPeriods` key periods. */
  readonly vouchers?: { readonly keyPeriods: number; makeKeys(): Promise<HeldTokenKey[]> } | undefined;
}

export interface PeriodSecret extends Pick<HeldPeriod, 'start' | 'end' | 'generation'> {
  readonly secret: Uint8Array;
}

/** Keeps the stored schedule one period ahead of the clock, and this node's copy of it current. */
export class KeyRing {
  /** How long before and after its period a key works, for clocks that differ and cells on their way. */
  readonly overlapMs: number;
  readonly #state: KeyState;
  #settings: RingSettings;
  readonly #logger: Logger;
  readonly #vault: Vault;
  readonly #listeners = new Set<() => void>();
  readonly #stop = new AbortController();
  #periods: readonly HeldPeriod[] = [];
  #voucherPeriods: readonly HeldVoucherPeriod[] = [];
  #callersBackAt = 0;
  /** The latest time that the clock has shown. */
  #latest = 0;
  #following: Promise<void> | undefined;

  constructor(state: KeyState, settings: RingSettings, logger: Logger = silentLogger) {
    this.#logger = logger;
    this.#vault = new Vault(state, logger);
    this.#state = state;
    this.#settings = settings;
    this.overlapMs = Math.min(MAX_OVERLAP_MS, Math.floor(settings.periodMs / 4));
  }

  /** The previous period while it overlaps, the current one and the next. */
  get periods(): readonly HeldPeriod[] {
    return this.#periods;
  }

  /** As `periods`. */
  get voucherPeriods(): readonly HeldVoucherPeriod[] {
    return this.#voucherPeriods;
  }

  /** For each of `periods`, 32 bytes that every node derives alike, and that are erased with that period's keys. */
  secrets(label: string): PeriodSecret[] {
    return this.#periods.map(({ start, end, generation, secretKey }) => ({
      start,
      end,
      generation,
      secret: new Uint8Array(hkdfSync('sha256', secretKey, 'tacet period secret v1', label, 32)),
    }));
  }

  /**
   * Until when callers may be holding their calls back because the keys were replaced. Their silence up to then is
   * no sign that they have left.
   */
  get callersBackAt(): number {
    return this.#callersBackAt;
  }

  /** For the periods that are not yet published. Their length must stay. */
  configure(settings: RingSettings): void {
    this.#settings = settings;
  }

  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Rotates if it is time. Any number of nodes may do so at once: one write wins and the others read it. */
  async sync(): Promise<void> {
    for (;;) {
      const read = await readSchedule(this.#state);
      // Retired keys stop working now, not once their successors are made.
      if (read.schedule.periods[0]?.generation !== this.#periods[0]?.generation) this.#adopt([], []);
      const schedule = await this.#vault.open(read, this.#stop.signal);
      const now = Date.now();
      const unfit = schedule ? this.#clockFault(schedule, now) : LOST_SEAL;
      if (!schedule || unfit) {
        if (await writeSchedule(this.#state, read, retired(read.schedule, now))) this.#logger.warn(unfit);
        this.#latest = now;
        continue;
      }
      const withVouchers = await this.#advanceVouchers(schedule, now);
      const next = (await this.#advance(withVouchers ?? schedule, now)) ?? withVouchers;
      // A schedule of version 1 has no seal, and gets one here.
      if (!next && read.seal) {
        // Not only this node's KEM: another node, or an earlier start, may have made these periods.
        for (const { kemId } of schedule.periods) if (kemId) await loadKem(kemId);
        return this.#adopt(schedule.periods, schedule.voucherPeriods ?? []);
      }
      await this.#vault.write(read, next ?? schedule);
    }
  }

  /** Syncs until `close`. While the store is down the keys in hand go on working, and cover with them. */
  follow(): void {
    const { signal } = this.#stop;
    const loop = async (): Promise<void> => {
      let failing = false;
      while (await sleep(SYNC_MS, true, { signal }).catch(() => false)) {
        try {
          await this.sync();
          failing = false;
        } catch (error) {
          if (!failing && !signal.aborted)
            this.#logger.error(faultOf(error), 'Cannot read or rotate the keys; going on with those in hand');
          failing = true;
          this.#adopt(this.#live(this.#periods, Date.now()), this.#live(this.#voucherPeriods, Date.now()));
        }
      }
    };
    this.#following = loop();
  }

  async close(): Promise<void> {
    this.#stop.abort();
    await this.#following;
    this.#vault.close();
  }

  /** Keys made while the clock was ahead leave none for now, and those that were for now have been erased. */
  #clockFault({ periods }: Schedule, now: number): string | undefined {
    this.#latest = Math.max(this.#latest, now);
    const start = periods[0]?.start ?? now;
    if (start <= now + 2 * SYNC_MS && this.#latest <= now + MAX_SET_BACK_MS) return undefined;
    return (
      `The clock has shown ${new Date(Math.max(start, this.#latest)).toISOString()} or later, and now shows ` +
      `${new Date(now).toISOString()}, so the keys are retired. If this repeats, the clocks of the nodes disagree.`
    );
  }

  #live<P extends { readonly end: number }>(periods: readonly P[], now: number): P[] {
    return periods.filter(({ end }) => now < end + this.overlapMs);
  }

  /** The schedule as it should be now, or nothing if it is so already. */
  async #advance(schedule: Schedule, now: number): Promise<Schedule | undefined> {
    const { periodMs, cell, kemId, makeTokenKeys } = this.#settings;
    const periods = this.#live(schedule.periods, now);
    let { nextKeyId } = schedule;
    let changed = periods.length < schedule.periods.length;
    while ((periods.at(-1)?.start ?? now) <= now) {
      // After a long stop, never from before the last published end: clients would see two sets of keys for one time.
      const start =
        periods.at(-1)?.end ?? Math.max(Math.floor(now / periodMs) * periodMs, schedule.periods.at(-1)?.end ?? 0);
      const tokenKeys = await makeTokenKeys(periods.flatMap((period) => period.tokenKeys));
      const { generation } = schedule;
      periods.push({
        start,
        end: start + periodMs,
        generation,
        cell,
        keyId: nextKeyId,
        kemId,
        secretKey: generateSecretKey(),
        tokenKeys,
      });
      nextKeyId = (nextKeyId + 1) % 256;
      changed = true;
    }
    return changed ? { ...schedule, nextKeyId, periods } : undefined;
  }

  /** As `#advance`, for the voucher periods. */
  async #advanceVouchers(schedule: Schedule, now: number): Promise<Schedule | undefined> {
    const { periodMs, vouchers } = this.#settings;
    const { generation, voucherPeriods: held = [] } = schedule;
    const periods = this.#live(held, now);
    let changed = periods.length < held.length;
    while (vouchers && (periods.at(-1)?.start ?? now) <= now) {
      const { keyPeriods } = vouchers;
      const length = keyPeriods * periodMs;
      const start = periods.at(-1)?.end ?? Math.max(Math.floor(now / length) * length, held.at(-1)?.end ?? 0);
      periods.push({ start, end: start + length, generation, keyPeriods, tokenKeys: await vouchers.makeKeys() });
      changed = true;
    }
    return changed ? { ...schedule, voucherPeriods: periods } : undefined;
  }

  #adopt(periods: readonly HeldPeriod[], voucherPeriods: readonly HeldVoucherPeriod[]): void {
    const name = (each: readonly (HeldPeriod | HeldVoucherPeriod)[]): string =>
      each.map(({ generation, start }) => `${generation}/${start}`).join();
    if (name(periods) === name(this.#periods) && name(voucherPeriods) === name(this.#voucherPeriods)) return;
    if (periods.length === 0) this.#callersBackAt = Date.now() + RETIREMENT_MS;
    this.#periods = periods;
    this.#voucherPeriods = voucherPeriods;
    for (const listener of this.#listeners) listener();
  }

  get current(): HeldPeriod | undefined {
    return periodAt(this.#periods, Date.now());
  }
}

/** The public part of the ring's current and next periods. */
export function listedPeriods(ring: KeyRing): Pick<Directory, 'periods'> & { voucherPeriods: VoucherPeriod[] } {
  const periods = ring.periods
    .slice(-2)
    .map(({ start, end, generation, cell, keyId, kemId, secretKey, tokenKeys }) => ({
      start,
      end,
      generation,
      keyConfig: base64url(encodeKeyConfig(new GatewayKey(keyId, secretKey, kemId).config)),
      cell,
      tokenKeys: tokenKeys.map(({ publicKey }) => base64url(publicKey)).sort(),
    }));
  const voucherPeriods = ring.voucherPeriods.slice(-2).map(({ start, end, generation, tokenKeys }) => ({
    start,
    end,
    generation,
    keys: [...new Set(tokenKeys.map(({ scope }) => scope))]
      .map((scope) => tokenKeys.filter((key) => key.scope === scope).map(({ publicKey }) => base64url(publicKey)))
      .sort(),
  }));
  return { periods, voucherPeriods };
}

/** The signed directory. Every node of a fleet signs the same keys. */
export function publishDirectory(
  ring: KeyRing,
  policy: Pick<Directory, 'minProfile' | 'tokens' | 'hub'>,
  identity: Identity,
  keyLog?: { proofs(entries: readonly string[]): Directory['log'] },
): string {
  const { periods, voucherPeriods } = listedPeriods(ring);
  const log = keyLog?.proofs(keyEntries({ periods, voucherPeriods }));
  const { minProfile, tokens, hub } = policy;
  const offers = hub ? { hub } : { codings: ['gzip'] };
  const directory = { version: 1 as const, minProfile, tokens, ...offers, overlapMs: ring.overlapMs, periods, log };
  return signDirectory(voucherPeriods.length > 0 ? { ...directory, voucherPeriods } : directory, (text) =>
    identity.sign(text),
  );
}
