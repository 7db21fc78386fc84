import { randomInt } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { readText, writePrivate } from '@tacet/runtime/files';
import {
  type CellShape,
  compareDirectories,
  type Directory,
  type KeyPeriod,
  periodAt,
  verifyDirectory,
} from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { ClientKey, decodeKeyConfig } from '@tacet/shared/ohttp';
import type { LinkOptions } from './link.ts';
import { Relay } from './relay.ts';
import type { Relays } from './relays.ts';

const MAX_REFRESH_MS = 10 * 60_000;
/** After a failed refresh, or a key error that the last one did not mend. */
const RETRY_MS = 15_000;

/** Before the one refresh that a key error earns, so that every node of a fleet has the new keys by then. */
const SETTLE_MS = 1000;

export interface KeeperEvents {
  changed(directory: Directory): void;
  warn(message: string): void;
  /** The gateway has contradicted itself. */
  failed(error: TacetError): void;
}

/** Holds the gateway's directory. It refreshes by the clock and on the outer key error, and never because of a call. */
export class DirectoryKeeper {
  readonly #options: LinkOptions;
  readonly #relays: Relays;
  readonly #events: KeeperEvents;
  readonly #file: string | undefined;
  readonly #keys = new WeakMap<KeyPeriod, ClientKey>();
  #directory: Directory | undefined;
  #signed = '';
  #timer: NodeJS.Timeout | undefined;
  #refreshing = false;
  #hint = { key: undefined as ClientKey | undefined, at: 0 };
  #closed = false;

  constructor(options: LinkOptions, relays: Relays, events: KeeperEvents) {
    this.#options = options;
    this.#relays = relays;
    this.#events = events;
    // In hex, since a file system may not tell upper case from lower.
    const name = `${Buffer.from(options.gatewayKey, 'base64url').toString('hex')}.json`;
    this.#file = options.data && join(options.data, 'directories', name);
  }

  async start(): Promise<void> {
    this.#recall();
    await this.#refresh();
    const { periods, overlapMs } = this.directory;
    const now = Date.now();
    if (!periods.some(({ start, end }) => start - overlapMs <= now && now < end + overlapMs)) {
      throw new TacetError(
        'STALE_DIRECTORY',
        "The gateway's directory has no key for now. Check this machine's clock, and any --directory file.",
      );
    }
    this.#schedule(this.#interval);
  }

  get directory(): Directory {
    return this.#directory as Directory;
  }

  /** The clock's choice. Past the directory's end it stays with the last period, so that cover goes on. */
  at(now: number): { key: ClientKey; cell: CellShape } {
    const { periods } = this.directory;
    const period = (periodAt(periods, now) ?? periods.findLast(({ start }) => start <= now) ?? periods[0]) as KeyPeriod;
    const key = this.#keys.get(period) ?? keyOf(period);
    this.#keys.set(period, key);
    return { key, cell: period.cell };
  }

  /** The gateway refused this key in the clear. Anyone on the path can say so, so it earns one refresh and then a wait. */
  keyRefused(key: ClientKey): void {
    const now = Date.now();
    if (key !== this.at(now).key || now - this.#hint.at < (this.#hint.key === key ? RETRY_MS : 2 * SETTLE_MS)) return;
    this.#hint = { key, at: now };
    this.#schedule(SETTLE_MS);
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  get #interval(): number {
    const shortest = Math.min(...this.directory.periods.map(({ start, end }) => end - start));
    const most = Math.max(100, Math.min(MAX_REFRESH_MS, Math.floor(shortest / 4)));
    return randomInt(Math.floor(most / 2), most);
  }

  #schedule(delayMs: number): void {
    if (this.#closed || this.#refreshing) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(async () => {
      this.#refreshing = true;
      const fault = await this.#refresh().catch((error: TacetError) => error);
      this.#refreshing = false;
      if (this.#closed) return;
      if (fault?.code === 'DIRECTORY_CONTRADICTION') return this.#events.failed(fault);
      if (fault) this.#events.warn(`Cannot refresh the gateway's directory. ${fault.message}`);
      this.#schedule(fault ? Math.min(RETRY_MS, this.#interval) : this.#interval);
    }, delayMs).unref();
  }

  #recall(): void {
    if (!this.#file || !existsSync(this.#file)) return;
    try {
      this.#signed = readText(this.#file, 'remembered directory');
      this.#directory = verifyDirectory(this.#signed, this.#options.gatewayKey);
    } catch (error) {
      throw new TacetError(
        'FILE_UNREADABLE',
        `The remembered directory ${this.#file} is damaged. Delete it. (${messageOf(error)})`,
      );
    }
  }

  async #refresh(): Promise<undefined> {
    const { signed, directory } = await this.#fetch();
    if (signed === this.#signed) return;
    const known = this.#directory;
    const standing = known ? compareDirectories(known, directory) : 'follows';
    if (standing === 'stale') return;
    if (standing === 'retired') {
      this.#events.warn(
        'The gateway has retired its keys. If that happens often, it may be trying to tell clients apart.',
      );
    }
    this.#signed = signed;
    this.#directory = directory;
    this.#events.changed(directory);
    if (this.#file) await writePrivate(this.#file, signed);
  }

  async #fetch(): Promise<{ signed: string; directory: Directory }> {
    const check = (signed: string): { signed: string; directory: Directory } => {
      const directory = verifyDirectory(signed, this.#options.gatewayKey);
      for (const period of directory.periods) this.#keys.set(period, keyOf(period));
      return { signed, directory };
    };
    const source = this.#options.directory;
    if (!source) return this.#relays.first(async (relay) => check(await relay.directory()));
    if (!/^https?:\/\//i.test(source)) return check(readText(source, 'directory'));
    const server = new Relay(source, this.#options, 'The directory URL');
    return check(await server.directory().finally(() => server.destroy()));
  }
}

function keyOf(period: KeyPeriod): ClientKey {
  return new ClientKey(decodeKeyConfig(Buffer.from(period.keyConfig, 'base64url')));
}
