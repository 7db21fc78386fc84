import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import {
  type DataKey,
  type DataKeyPlace,
  folderOrigin,
  markOrigin,
  openDataKey,
  writePrivate,
} from '@tacet/runtime/files';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { type Directory, periodAt } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { decodeToken, type PeriodName, TokenKey, widestFirst } from '@tacet/shared/tokens';
import { type Label, Stock, unlessGone } from './stock.ts';

const LABEL = 'label';
const LABEL_V1 = 'label.json';

/** A line for each scope and period. `tokens` is the calls that it pays for. Times are Unix milliseconds. */
export type Balance = readonly {
  readonly scope: string;
  readonly tokens: number;
  readonly validFrom: number;
  readonly validUntil: number;
}[];

/** Keys that the directory lists for a period. */
export type KeySet = PeriodName & Pick<Label, 'keys'>;

/** The keys of each scope in each published voucher period. */
export function voucherSets({ voucherPeriods = [] }: Directory): KeySet[] {
  return voucherPeriods.flatMap((period) => period.keys.map((keys) => ({ ...period, keys })));
}

/** The keys in use now: of vouchers, and of plain tokens. For a clock just outside the directory, those that overlap. */
export function currentSets(directory: Directory, now: number): { vouchers: KeySet[]; all: KeySet[] } {
  const { periods, voucherPeriods = [], overlapMs } = directory;
  const current = <P extends PeriodName>(each: readonly P[]): P | undefined =>
    periodAt(each, now) ?? each.find(({ start, end }) => start - overlapMs <= now && now < end + overlapMs);
  const vouchers = voucherSets(directory).filter(({ start }) => start === current(voucherPeriods)?.start);
  const period = current(periods);
  return { vouchers, all: [...vouchers, ...(period?.tokenKeys.map((key) => ({ ...period, keys: [key] })) ?? [])] };
}

function nameOf({ start, end, generation, keys }: KeySet): string {
  return `${start}-${end}-${generation}-${createHash('sha256').update(keys.join()).digest('hex').slice(0, 16)}`;
}

const rootOf = (data: string, gatewayKey: string): string =>
  join(data, 'wallet', Buffer.from(gatewayKey, 'base64url').toString('hex'));

async function stocksIn(root: string): Promise<string[]> {
  const names = (await readdir(root).catch(unlessGone)) ?? [];
  return names.filter((name) => /^\d+-\d+-\d+-[0-9a-f]{16}$/.test(name));
}

const remove = (path: string): Promise<void> => rm(path, { recursive: true, force: true, maxRetries: 3 });

/** One gateway's vouchers, in `DATA/wallet/GATEWAY KEY/`, sealed under the folder's data key. */
export class WalletStore {
  readonly #place: DataKeyPlace;
  readonly #root: string;
  readonly #onCopy: () => void;
  readonly #known = new Map<string, Stock>();
  #opened: Promise<DataKey> | undefined;

  /** Touches no file before it is needed. A folder that proves to be a copy is emptied, since its original may be spent. */
  constructor(place: DataKeyPlace, gatewayKey: string, onCopy = (): void => {}) {
    this.#place = place;
    this.#root = rootOf(place.data, gatewayKey);
    this.#onCopy = onCopy;
  }

  /** Lets a backup from before now be noticed. On a full disk the old mark stands. */
  async close(): Promise<void> {
    if (existsSync(this.#root)) await this.#opened?.then(() => markOrigin(this.#root)).catch(() => {});
  }

  /** The stocks for these keys, in the order of spending. No other key's tokens are ever seen. */
  async of(sets: readonly KeySet[]): Promise<Stock[]> {
    const stocks = await Promise.all(sets.map((set) => this.#load(nameOf(set))));
    return stocks
      .filter((stock) => stock !== undefined)
      .sort(
        ({ label: a }, { label: b }) => Number(!!a.outside) - Number(!!b.outside) || widestFirst(a, b) || a.end - b.end,
      );
  }

  async all(): Promise<Stock[]> {
    await this.#open();
    const stocks = await Promise.all((await stocksIn(this.#root)).map((name) => this.#load(name)));
    return stocks.filter((stock) => stock !== undefined);
  }

  /** The stock with this label, made or relabelled as need be. */
  async labelled(label: Label): Promise<Stock> {
    const stock = this.#keep(await this.#writeLabel(label, await this.#open()));
    stock.label = label;
    await stock.scan();
    return stock;
  }

  /**
   * Removes what has been retired, or has expired by both this machine's clock and the gateway's.
   * Another process may know of later keys, so those stay.
   */
  async prune({ periods, overlapMs }: Directory, now: number): Promise<void> {
    await this.#open();
    for (const name of await stocksIn(this.#root)) {
      const [, end = 0, generation = 0] = name.split('-').map(Number);
      const expired = end + overlapMs < Math.min(now, periods[0]?.start ?? 0);
      if (!expired && periods.every((period) => period.generation <= generation)) continue;
      this.#known.delete(name);
      await remove(join(this.#root, name));
    }
  }

  /** Read afresh, since other processes spend too. */
  async balance(now: number): Promise<Balance> {
    const key = await this.#open();
    const read = await Promise.all((await stocksIn(this.#root)).map((name) => this.#read(name, key)));
    const stocks = read.filter((stock) => stock !== undefined);
    const generation = Math.max(...stocks.map(({ label }) => label.generation));
    return stocks
      .filter(({ label }) => label.end > now && label.generation === generation)
      .sort((a, b) => a.label.start - b.label.start || widestFirst(a.label, b.label))
      .map(({ label: { scope, start, end }, worth }) => ({ scope, tokens: worth, validFrom: start, validUntil: end }));
  }

  #open(): Promise<DataKey> {
    const open = async (): Promise<DataKey> => {
      const root = this.#root;
      const origin = await folderOrigin(root);
      if (origin === 'copy') {
        for (const name of await stocksIn(root)) await remove(join(root, name));
        this.#onCopy();
      }
      const names = await stocksIn(root);
      const key = await openDataKey(this.#place, {
        create: !names.some((name) => existsSync(join(root, name, LABEL))),
      });
      // A wallet that has a true mark can be spent on a full disk.
      await markOrigin(root).catch((error) =>
        origin === 'copy' || origin === 'unmarked' ? Promise.reject(error) : undefined,
      );
      for (const name of names) await this.#migrate(name, key);
      return key;
    };
    this.#opened ??= open().catch((error) => {
      this.#opened = undefined;
      throw error;
    });
    return this.#opened;
  }

  #keep(stock: Stock): Stock {
    const name = nameOf(stock.label);
    if (!this.#known.has(name)) this.#known.set(name, stock);
    return this.#known.get(name) as Stock;
  }

  async #load(name: string): Promise<Stock | undefined> {
    const stock = this.#known.get(name) ?? (await this.#read(name, await this.#open()));
    return stock && (this.#known.get(name) ?? this.#keep(stock));
  }

  async #read(name: string, key: DataKey): Promise<Stock | undefined> {
    const text = await this.#readLabel(name, key);
    if (text === undefined) return undefined;
    const { version, ...label } = JSON.parse(text);
    if (version !== 2)
      throw new TacetError('WALLET_UNAVAILABLE', 'The wallet comes from a later tacet. Upgrade this one.');
    const stock = new Stock(join(this.#root, name), label, key);
    await stock.scan();
    return stock;
  }

  async #writeLabel(label: Label, key: DataKey): Promise<Stock> {
    const [name, text] = [nameOf(label), JSON.stringify({ version: 2, ...label })];
    if ((await this.#readLabel(name, key)) !== text) {
      await writePrivate(join(this.#root, name, LABEL), key.seal(utf8(text), `wallet/${name}`));
    }
    return new Stock(join(this.#root, name), label, key);
  }

  async #readLabel(name: string, key: DataKey): Promise<string | undefined> {
    const sealed = await readFile(join(this.#root, name, LABEL)).catch(unlessGone);
    if (!sealed) return undefined;
    const text = key.open(sealed, `wallet/${name}`);
    if (text) return decodeUtf8(text);
    throw new TacetError(
      'WALLET_UNAVAILABLE',
      `The wallet ${this.#root} is damaged, or sealed under another data key. Put its key back, or delete it.`,
    );
  }

  /** Seals a stock of version 1, which has a plain label and a plain file for each token. */
  async #migrate(name: string, dataKey: DataKey): Promise<void> {
    const folder = join(this.#root, name);
    const files = ((await readdir(folder).catch(unlessGone)) ?? []).filter((file) => file.endsWith('.token'));
    const contents = await Promise.all(files.map((file) => readFile(join(folder, file)).catch(unlessGone)));
    const text = await readFile(join(folder, LABEL_V1), 'utf8').catch(unlessGone);
    const old = text === undefined ? undefined : unlessTorn(() => JSON.parse(text));
    if (old?.version === 1) {
      const { version: _, tokenKey, ...rest } = old;
      const key = new TokenKey(Buffer.from(tokenKey, 'base64url'));
      const tokens = contents.filter(
        (token): token is NonNullable<typeof token> => !!unlessTorn(() => token && key.verify(decodeToken(token))),
      );
      await (await this.#writeLabel({ ...rest, keys: [tokenKey] }, dataKey)).add(tokens, join(folder, LABEL_V1));
    }
    for (const file of files) await remove(join(folder, file));
  }
}

/** Version 1 did not sync its files, so a power cut may have torn some. */
function unlessTorn<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Gives a fault of the file system a code, and passes any other on. */
export function walletFault(error: unknown): never {
  if (!(error instanceof Error && 'syscall' in error)) throw error;
  const message = ['ENOSPC', 'EDQUOT'].includes((error as NodeJS.ErrnoException).code ?? '')
    ? 'The wallet cannot be written, since the disk is full. Nothing is lost and no call was made. Free some space.'
    : `The wallet cannot be used (${messageOf(error)}). Give a --data folder that you can write to.`;
  throw new TacetError('WALLET_UNAVAILABLE', message, { cause: error });
}

/** What is held for a gateway, read without any connection. A copied wallet holds nothing, and is left as it is. */
export async function readBalance(place: string | DataKeyPlace, gatewayKey: string): Promise<Balance> {
  const at = typeof place === 'string' ? { data: place } : place;
  const root = rootOf(at.data, gatewayKey);
  try {
    if ((await stocksIn(root)).length === 0 || (await folderOrigin(root)) === 'copy') return [];
    return await new WalletStore(at, gatewayKey).balance(Date.now());
  } catch (error) {
    return walletFault(error);
  }
}

/** The keys of the gateways for which the folder holds a wallet. */
export async function listWallets(data: string): Promise<string[]> {
  const names = (await readdir(join(data, 'wallet')).catch(unlessGone).catch(walletFault)) ?? [];
  return names
    .filter((name) => /^[0-9a-f]{64}$/.test(name))
    .map((name) => Buffer.from(name, 'hex').toString('base64url'));
}
