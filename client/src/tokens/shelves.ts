import { createHash } from 'node:crypto';
import { readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { writePrivate } from '@tacet/runtime/files';
import type { Directory, KeyPeriod } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { type PeriodName, widestFirst } from '@tacet/shared/tokens';
import { type Label, labelSchema, Shelf, unlessGone } from './shelf.ts';

const LABEL = 'label.json';

/** A line for each scope and key period. Times are Unix milliseconds. */
export type Balance = readonly {
  readonly scope: string;
  readonly tokens: number;
  readonly validFrom: number;
  readonly validUntil: number;
}[];

type ShelfName = PeriodName & Pick<Label, 'tokenKey'>;

export function nameOf({ start, end, generation, tokenKey }: ShelfName): string {
  return `${start}-${end}-${generation}-${createHash('sha256').update(tokenKey).digest('hex').slice(0, 16)}`;
}

/** One gateway's tokens, in `DATA/wallet/GATEWAY KEY/`. */
export class Shelves {
  readonly #root: string;
  readonly #known = new Map<string, Shelf>();

  constructor(data: string, gatewayKey: string) {
    this.#root = join(data, 'wallet', Buffer.from(gatewayKey, 'base64url').toString('hex'));
  }

  /** The shelves for a period's published keys, in the order of spending. No other key's tokens are ever seen. */
  async of(period: KeyPeriod): Promise<Shelf[]> {
    const shelves = await Promise.all(period.tokenKeys.map((tokenKey) => this.#load(nameOf({ ...period, tokenKey }))));
    return shelves
      .filter((shelf) => shelf !== undefined)
      .sort((a, b) => Number(!!a.label.outside) - Number(!!b.label.outside) || widestFirst(a.label, b.label));
  }

  /** The shelf with this label, made or relabelled as need be. */
  async stock(label: Label): Promise<Shelf> {
    const name = nameOf(label);
    const text = JSON.stringify(labelSchema.parse(label));
    const path = join(this.#root, name, LABEL);
    const written = await readFile(path, 'utf8').catch(unlessGone);
    if (written !== text) await writePrivate(path, text);
    const shelf = (written === text && this.#known.get(name)) || new Shelf(join(this.#root, name), label);
    this.#known.set(name, shelf);
    return shelf;
  }

  /** Removes tokens that have expired or been retired. Another process may know of later keys, so those stay. */
  async prune({ periods, overlapMs }: Directory, now: number): Promise<void> {
    for (const name of await this.#names()) {
      const [start = Number.NaN, end = Number.NaN, generation = Number.NaN] = name.split('-').map(Number);
      if (end + overlapMs < now || periods.some((period) => period.start === start && period.generation > generation)) {
        this.#known.delete(name);
        await rm(join(this.#root, name), { recursive: true, force: true, maxRetries: 3 });
      }
    }
  }

  async balance(now: number): Promise<Balance> {
    const shelves = (await Promise.all((await this.#names()).map((name) => this.#load(name)))).filter((s) => !!s);
    const live = shelves
      .filter(({ label }) => label.end > now)
      .filter(
        ({ label }) => !shelves.some((s) => s.label.start === label.start && s.label.generation > label.generation),
      )
      .sort((a, b) => a.label.start - b.label.start || widestFirst(a.label, b.label));
    return Promise.all(
      live.map(async (shelf) => {
        const { scope, start, end } = shelf.label;
        return { scope, tokens: await shelf.count(), validFrom: start, validUntil: end };
      }),
    );
  }

  async #names(): Promise<string[]> {
    const names = (await readdir(this.#root).catch(unlessGone)) ?? [];
    return names.filter((name) => /^\d+-\d+-\d+-[0-9a-f]{16}$/.test(name));
  }

  /** A label that cannot be read counts as none: the next draw under its key writes it again. */
  async #load(name: string): Promise<Shelf | undefined> {
    if (this.#known.has(name)) return this.#known.get(name);
    const text = await readFile(join(this.#root, name, LABEL), 'utf8').catch(unlessGone);
    if (text === undefined) return undefined;
    try {
      if (!this.#known.has(name)) {
        this.#known.set(name, new Shelf(join(this.#root, name), labelSchema.parse(JSON.parse(text))));
      }
    } catch {
      return undefined;
    }
    return this.#known.get(name);
  }
}

/** Gives a fault of the file system a code, and passes any other on. */
export function walletFault(error: unknown): never {
  if (!(error instanceof Error && 'syscall' in error)) throw error;
  const message = `The wallet cannot be used (${messageOf(error)}). Give a --data folder that you can write to.`;
  throw new TacetError('WALLET_UNAVAILABLE', message, { cause: error });
}

/** The tokens held for a gateway, read without any connection. */
export function readBalance(data: string, gatewayKey: string): Promise<Balance> {
  return new Shelves(data, gatewayKey).balance(Date.now()).catch(walletFault);
}

/** The keys of the gateways for which the folder holds a wallet. */
export async function listWallets(data: string): Promise<string[]> {
  const names = (await readdir(join(data, 'wallet')).catch(unlessGone).catch(walletFault)) ?? [];
  return names
    .filter((name) => /^[0-9a-f]{64}$/.test(name))
    .map((name) => Buffer.from(name, 'hex').toString('base64url'));
}
