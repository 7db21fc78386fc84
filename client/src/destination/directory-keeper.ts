import { randomInt } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { readText, writePrivate } from '@tacet/runtime/files';
import {
  ClientRule,
  type DirectoryRefusal,
  keyTimes,
  periodFor,
  RETIREMENTS_PER_PERIOD,
  type Served,
} from '@tacet/shared/consistency';
import { type CellShape, type Directory, type KeyPeriod, verifyDirectory } from '@tacet/shared/directory';
import { hasCode, messageOf, TacetError } from '@tacet/shared/errors';
import { type ClientKey, loadKems, periodKey } from '@tacet/shared/ohttp';
import { REDRAW_TICKS } from '@tacet/shared/pacing';
import { type Witnessing, witnessedPart } from '@tacet/shared/tlog';
import { z } from 'zod';
import type { GatewayKeys } from '../lane/hub.ts';
import { RelayClient, type RelayClientOptions, type SignedDirectory } from '../lane/relay.ts';

/** The wait between a key error and the refresh that it causes, so that every node of a fleet has the new keys. */
const SETTLE_MS = 1000;
/** The wait before another refresh, when the last one did not mend the key error. */
const HINT_MS = 15_000;
/** How long calls wait for the directory to catch up with a key error: a relay's cache expires, and a file does not. */
const STALE_KEY_MS = { fetched: 120_000, file: 10_000 };

/** With the wait for the keys, this must stay under the three minutes for which a gateway keeps silent calls. */
const MAX_REDRAW_MS = 60_000;

/** After a sleep the lease is over, so a call is waiting. Refreshes are tried this often, and calls give up this soon. */
const WAKING = { retryMs: 500, patienceMs: 10_000 };

/** How long refreshes may fail before the waiting calls give up, where it is not a minute. */
const PATIENCE_MS: Record<string, number> = {
  DIRECTORY_CONTRADICTION: 0,
  TOO_MANY_RETIREMENTS: 0,
  STALE_DIRECTORY: 10_000,
};

/** Kept beside the signed directory's own members, which are all that version 1 had. */
const waitsSchema = z.object({ settlesAt: z.number().default(0), retirements: z.array(z.number()).default([]) });

export interface DirectoryOptions extends Omit<RelayClientOptions, 'relays'> {
  /** The gateway's Ed25519 public key, base64url, as in an address. */
  readonly gatewayKey: string;
  /** If given, only keys that these witnesses have cosigned are used. */
  readonly witnessing?: Witnessing | undefined;
  /** A URL or file that supplies the directory in place of the relay. */
  readonly directory?: string;
  /** A folder in which the directory is remembered, so that contradictions show across restarts. */
  readonly data?: string;
}

/** Those who serve the directory: relays, or a hub. `first` resolves with the first attempt that works. */
export interface DirectorySources {
  first<T>(attempt: (source: { directory(): Promise<SignedDirectory> }) => Promise<T>): Promise<T>;
}

interface DirectoryEvents {
  /** Calls are now made under this directory. */
  changed(directory: Directory): void;
  warn(message: string): void;
  /** The calls that are waiting should give up. Later ones may do better. */
  stalled(error: TacetError): void;
}

/**
 * Fetches the gateway's directory for a `ClientRule`, and remembers it. It refreshes by the clock and on the outer key
 * error, and never because of a call. While its lane sleeps it fetches nothing: its lease runs out, and it is judged
 * on waking as after a restart.
 */
export class DirectoryKeeper implements GatewayKeys {
  readonly gatewayKey: string;
  readonly #options: DirectoryOptions;
  readonly #sources: DirectorySources;
  readonly #events: DirectoryEvents;
  readonly #file: string | undefined;
  readonly #keys = new WeakMap<KeyPeriod, ClientKey>();
  #rule = new ClientRule(Date.now());
  #directory: Directory | undefined;
  #saved = '';
  #refreshTimer: NodeJS.Timeout | undefined;
  #settleTimer: NodeJS.Timeout | undefined;
  #refreshAt = 0;
  #refreshing: Promise<void> | undefined;
  #paused = false;
  /** Whether every refresh since the last sleep has failed. */
  #waking = false;
  #failingSince: number | undefined;
  #refused: { readonly keyConfig: string; readonly since: number; at: number; hintAt: number } | undefined;
  #hintAt = 0;
  #redraw = { from: 0, forMs: 0 };
  #closed = false;

  constructor(options: DirectoryOptions, sources: DirectorySources, events: DirectoryEvents) {
    this.#options = options;
    this.gatewayKey = options.gatewayKey;
    this.#sources = sources;
    this.#events = events;
    // In hex, since a file system may not tell upper case from lower.
    const name = `${Buffer.from(options.gatewayKey, 'base64url').toString('hex')}.json`;
    this.#file = options.data && join(options.data, 'directories', name);
  }

  /** Resolves with a directory in hand, though calls may have to wait under it. */
  async start(): Promise<void> {
    this.#recall();
    if (this.#rule.directory) await loadKems(this.#rule.directory);
    await this.#refresh();
    this.#schedule(this.#interval);
  }

  /** What calls are made under. It turns to replacement keys when their wait is over, and cover does so at once. */
  get directory(): Directory {
    return this.#directory as Directory;
  }

  at(now: number): { key: ClientKey; cell: CellShape & { readonly kemId: number } } {
    const period = periodFor(this.#newest, now);
    const key = this.#keys.get(period) ?? periodKey(period);
    this.#keys.set(period, key);
    return { key, cell: { ...period.cell, kemId: key.config.kemId } };
  }

  mayCall(now: number): boolean {
    const justRefused = this.#refused !== undefined && Math.abs(now - this.#refused.at) < SETTLE_MS;
    return !justRefused && this.#settleTimer === undefined && this.#rule.mayCall(now);
  }

  /** Whether replacement keys were taken up so lately that wallets are drawing under them. */
  isRedrawing(now: number): boolean {
    // Absolute, since the clock may have been set back.
    return Math.abs(now - this.#redraw.from) < this.#redraw.forMs;
  }

  /**
   * How an exchange under this key ended, whether it held a call or cover. Anyone on the path can send the key error,
   * so it earns one refresh and then a wait.
   */
  report(key: ClientKey, fault: TacetError | undefined): void {
    const now = Date.now();
    if (key !== this.at(now).key) return;
    if (!fault) this.#refused = undefined;
    if (fault?.code !== 'STALE_KEY') return;
    const { keyConfig } = periodFor(this.#newest, now);
    if (this.#refused?.keyConfig !== keyConfig || now - this.#refused.at > HINT_MS) {
      this.#refused = { keyConfig, since: now, at: now, hintAt: 0 };
    }
    const refused = this.#refused;
    refused.at = now;
    if (now - refused.since > STALE_KEY_MS[this.#fromFile ? 'file' : 'fetched']) this.#events.stalled(fault);
    if (now - refused.hintAt < HINT_MS || now - this.#hintAt < 2 * SETTLE_MS) return;
    refused.hintAt = now;
    this.#hintAt = now;
    this.#schedule(Math.min(SETTLE_MS, this.#interval));
  }

  pause(): void {
    this.#paused = true;
    this.#failingSince = undefined;
    clearTimeout(this.#refreshTimer);
  }

  async resume(): Promise<void> {
    const now = Date.now();
    const leased = this.#rule.mayCall(now);
    this.#paused = false;
    if (leased) return this.#schedule(Math.min(this.#refreshAt - now, this.#interval));
    this.#waking = true;
    await this.#refreshNow();
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#refreshTimer);
    clearTimeout(this.#settleTimer);
  }

  get #newest(): Directory {
    return this.#rule.directory as Directory;
  }

  get #fromFile(): boolean {
    const source = this.#options.directory;
    return !!source && !/^https?:\/\//i.test(source);
  }

  get #interval(): number {
    const most = Math.floor(keyTimes(this.#newest).refreshMs);
    return randomInt(Math.floor(most / 2), most);
  }

  #schedule(delayMs: number): void {
    if (this.#closed || this.#refreshing) return;
    clearTimeout(this.#refreshTimer);
    this.#refreshAt = Date.now() + delayMs;
    if (!this.#paused) this.#refreshTimer = setTimeout(() => this.#refreshNow(), Math.max(0, delayMs)).unref();
  }

  #refreshNow(): Promise<void> {
    clearTimeout(this.#refreshTimer);
    this.#refreshing ??= this.#refresh()
      .catch((error: TacetError) => error)
      .then((fault) => {
        this.#refreshing = undefined;
        if (this.#closed) return;
        // A fetch through a hub is cut off when the lane falls asleep, which is no failure.
        if (fault && !this.#paused) this.#failed(fault);
        else [this.#failingSince, this.#waking] = [undefined, false];
        this.#schedule(this.#waking ? WAKING.retryMs : fault ? this.#interval / 2 : this.#interval);
      });
    return this.#refreshing;
  }

  /** Calls go on while the lease lasts, then wait a while for a refresh that works. */
  #failed(fault: TacetError): void {
    const now = performance.now();
    if (this.#failingSince === undefined) this.#events.warn(`Cannot refresh the gateway's directory. ${fault.message}`);
    this.#failingSince ??= now;
    const patienceMs = PATIENCE_MS[fault.code] ?? (this.#waking ? WAKING.patienceMs : 60_000);
    if (now - this.#failingSince < patienceMs) return;
    this.#waking = false;
    this.#events.stalled(fault);
  }

  #witnessed(directory: Directory, now: number): Directory {
    const { witnessing } = this.#options;
    return witnessing ? witnessedPart(directory, this.gatewayKey, witnessing, now) : directory;
  }

  #recall(): void {
    if (!this.#file || !existsSync(this.#file)) return;
    try {
      this.#saved = readText(this.#file, 'remembered directory');
      const directory = verifyDirectory(this.#saved, this.#options.gatewayKey);
      const witnessed = this.#witnessed(directory, periodFor(directory, 0).start);
      this.#rule = new ClientRule(Date.now(), { directory: witnessed, ...waitsSchema.parse(JSON.parse(this.#saved)) });
    } catch (error) {
      // It was remembered before these witnesses were named, and none of its keys may be used now.
      if (hasCode(error, 'KEYS_NOT_WITNESSED')) return;
      throw new TacetError(
        'FILE_UNREADABLE',
        `The remembered directory ${this.#file} is damaged. Delete it. (${messageOf(error)})`,
      );
    }
  }

  async #refresh(): Promise<undefined> {
    const { signed, ...served } = await this.#fetch();
    if (this.#closed) return;
    const now = Date.now();
    const verdict = this.#rule.observe(served, now);
    if (verdict !== 'accepted' && verdict !== 'replaced') throw explain(verdict, served.directory, now);
    const waitMs = this.#rule.waits.settlesAt - now;
    if (verdict === 'replaced' || (waitMs > 0 && !this.#settleTimer)) {
      const wait =
        waitMs > 0 ? `, and calls wait ${Math.ceil(waitMs / 1000)} s until all its clients have the new ones` : '';
      this.#events.warn(`The gateway has retired its keys${wait}.`);
    }
    clearTimeout(this.#settleTimer);
    this.#settleTimer = waitMs > 0 ? setTimeout(() => this.#takeUp(), Math.min(waitMs, 2 ** 30)).unref() : undefined;
    if (waitMs > 0) this.#directory ??= this.#newest;
    else this.#takeUp();
    if (this.#newest === served.directory) await this.#save(signed);
  }

  #takeUp(): void {
    this.#settleTimer = undefined;
    if (JSON.stringify(this.#directory) === JSON.stringify(this.#newest)) return;
    const now = Date.now();
    const { generation, cell } = periodFor(this.#newest, now);
    if (
      this.#directory &&
      this.#newest.tokens === 'required' &&
      generation > periodFor(this.#directory, now).generation
    ) {
      this.#redraw = { from: now, forMs: Math.min(MAX_REDRAW_MS, REDRAW_TICKS * cell.tickMs) };
    }
    this.#directory = this.#newest;
    this.#events.changed(this.#directory);
  }

  async #save(signed: string): Promise<void> {
    const { directory, signature } = JSON.parse(signed);
    const text = JSON.stringify({ directory, signature, ...this.#rule.waits });
    if (!this.#file || text === this.#saved) return;
    this.#saved = text;
    await writePrivate(this.#file, text).catch((error: unknown) =>
      this.#events.warn(`Cannot remember the gateway's directory in ${this.#file}: ${messageOf(error)}`),
    );
  }

  async #fetch(): Promise<Served & SignedDirectory> {
    const ask = async (get: () => Promise<SignedDirectory>): Promise<Served & SignedDirectory> => {
      const askedAt = Date.now();
      const answer = await get();
      const directory = this.#witnessed(verifyDirectory(answer.signed, this.gatewayKey), Date.now());
      await loadKems(directory);
      for (const period of directory.periods) {
        const known = this.#rule.directory?.periods.find(({ keyConfig }) => keyConfig === period.keyConfig);
        this.#keys.set(period, (known && this.#keys.get(known)) ?? periodKey(period));
      }
      return { ...answer, directory, askedAt };
    };
    const source = this.#options.directory;
    if (!source) return this.#sources.first((server) => ask(() => server.directory()));
    if (this.#fromFile) return ask(async () => ({ signed: readText(source, 'directory'), waitMs: undefined }));
    const server = new RelayClient(source, this.#options, 'The directory URL');
    return ask(() => server.directory()).finally(() => server.destroy());
  }
}

function explain(refusal: DirectoryRefusal, directory: Directory, now: number): TacetError {
  if (refusal === 'no key for now') {
    const { start, end } = periodFor(directory, now);
    const [keys, cause] =
      now < start
        ? [`begin at ${new Date(start).toISOString()}`, "The gateway's clock is ahead, or this machine's is behind."]
        : [
            `ended at ${new Date(end).toISOString()}`,
            "The gateway's clock is behind, this machine's is ahead, or the copy is old: check any --directory file.",
          ];
    return new TacetError('STALE_DIRECTORY', `The directory has no key for now: its keys ${keys}. ${cause}`);
  }
  if (refusal === 'too many retirements') {
    return new TacetError(
      'TOO_MANY_RETIREMENTS',
      `The gateway has retired its keys more than ${RETIREMENTS_PER_PERIOD} times in one key period, which could tell ` +
        'its clients apart. Calls resume once the first of those is a key period old.',
    );
  }
  const what =
    refusal === 'goes back'
      ? 'The directory has gone back to keys that the gateway had retired'
      : 'The gateway has signed two different sets of keys for the same time';
  return new TacetError(
    'DIRECTORY_CONTRADICTION',
    `${what}, which could single this client out. Its operator can start afresh with \`tacet keys retire\`.`,
  );
}
