import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { type DataKeyPlace, folderOrigin, markOrigin } from '@tacet/runtime/files';
import { type Directory, periodAt } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { decodeToken, type PeriodName, TokenKey, widestFirst } from '@tacet/shared/tokens';
import { keyPart, type Ledger, type StockLabel } from '../ledger/index.ts';
import { LazyLedger } from '../ledger/lazy.ts';
import { Stock } from './stock.ts';

/** A line for each scope and period. `tokens` is the calls that it pays for. Times are Unix milliseconds. */
export type Balance = readonly {
  readonly scope: string;
  readonly tokens: number;
  readonly validFrom: number;
  readonly validUntil: number;
}[];

/** Keys that the directory lists for a period. */
export type KeySet = PeriodName & Pick<StockLabel, 'keys'>;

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

/** For a file that another process may have cleared away. */
function unlessGone(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
  return undefined;
}

/** One gateway's stocks, in the ledger. `DATA/wallet/GATEWAY KEY/` holds the mark that tells a copy of them. */
export class WalletStore {
  readonly #ledger: LazyLedger;
  readonly #prefix: string;
  readonly #root: string;
  readonly #onCopy: () => void;
  readonly #known = new Map<string, Stock>();
  #opened: Promise<Ledger> | undefined;

  /** Touches no file before it is needed. A wallet that proves to be a copy is emptied, since its original may be spent. */
  constructor(place: DataKeyPlace, gatewayKey: string, onCopy = (): void => {}) {
    this.#ledger = new LazyLedger(place.data, { dataKeyFile: place.dataKeyFile });
    this.#prefix = keyPart(gatewayKey);
    this.#root = rootOf(place.data, gatewayKey);
    this.#onCopy = onCopy;
  }

  /** Marks the folder again, so that a backup from before now is noticed. On a full disk the old mark stands. */
  async close(): Promise<void> {
    if (existsSync(this.#root)) await this.#opened?.then(() => markOrigin(this.#root)).catch(() => {});
    await this.#ledger.close();
  }

  /** The stocks for these keys, in the order of spending. No other key's tokens are ever seen. */
  async of(sets: readonly KeySet[]): Promise<Stock[]> {
    const ledger = await this.#open();
    return sets
      .flatMap((set) => ledger.stocks.get(this.#prefix + nameOf(set)) ?? [])
      .map(({ label }) => this.#stock(ledger, label))
      .sort(
        ({ label: a }, { label: b }) => Number(!!a.outside) - Number(!!b.outside) || widestFirst(a, b) || a.end - b.end,
      );
  }

  async all(): Promise<Stock[]> {
    return this.#allIn(await this.#open());
  }

  /** The stock with this label, made or relabelled as need be. */
  async labelled(label: StockLabel): Promise<Stock> {
    const stock = this.#stock(await this.#open(), label);
    await stock.create();
    return this.#stock(await this.#open(), label);
  }

  /**
   * Removes what has been retired, or has expired by both this machine's clock and the gateway's.
   * Another process may know of later keys, so those stay.
   */
  async prune({ periods, overlapMs }: Directory, now: number): Promise<void> {
    for (const stock of await this.all()) {
      const { end, generation } = stock.label;
      const expired = end + overlapMs < Math.min(now, periods[0]?.start ?? 0);
      if (!expired && periods.every((period) => period.generation <= generation)) continue;
      this.#known.delete(nameOf(stock.label));
      await stock.remove();
    }
  }

  /** One for each subject, since one subject's ticket beside another's JWT would join the two. */
  async ticketOf(subject: string): Promise<string | undefined> {
    return (await this.#open()).tickets.get(this.#prefix + keyPart(subject));
  }

  async keepTicket(subject: string, ticket: string): Promise<void> {
    const [ledger, key] = [await this.#open(), this.#prefix + keyPart(subject)];
    await ledger.write(() => ledger.tickets.put(key, ticket));
  }

  #allIn(ledger: Ledger): Stock[] {
    return Array.from(ledger.stocks.entries(this.#prefix), ([, { label }]) => this.#stock(ledger, label));
  }

  /** One object for each stock, since schedules are kept by it. */
  #stock(ledger: Ledger, label: StockLabel): Stock {
    const name = nameOf(label);
    const stock = this.#known.get(name) ?? new Stock(ledger, this.#prefix + name, label);
    this.#known.set(name, Object.assign(stock, { label }));
    return stock;
  }

  async #open(): Promise<Ledger> {
    const ledger = await this.#ledger.open();
    const prepare = async (): Promise<Ledger> => {
      // Listed first: whoever writes a stock has marked the folder by then.
      const stocks = this.#allIn(ledger);
      const origin = await folderOrigin(this.#root);
      if (origin === 'copy' || (origin === 'unmarked' && stocks.length > 0)) {
        for (const stock of stocks) await stock.remove();
        this.#onCopy();
      }
      await markOrigin(this.#root).catch((error) =>
        origin === 'copy' || origin === 'unmarked' ? Promise.reject(error) : undefined,
      );
      for (const name of await readdir(this.#root)) {
        if (/^\d+-\d+-\d+-[0-9a-f]{16}$/.test(name)) await this.#migrate(ledger, join(this.#root, name));
      }
      return ledger;
    };
    this.#opened ??= prepare().catch((error) => {
      this.#opened = undefined;
      throw error;
    });
    return this.#opened;
  }

  /** Takes in a stock of version 1: a folder with a plain label and a plain file for each token. */
  async #migrate(ledger: Ledger, folder: string): Promise<void> {
    const files = ((await readdir(folder).catch(unlessGone)) ?? []).filter((file) => file.endsWith('.token'));
    const contents = await Promise.all(files.map((file) => readFile(join(folder, file)).catch(unlessGone)));
    const text = await readFile(join(folder, 'label.json'), 'utf8').catch(unlessGone);
    const old = text === undefined ? undefined : unlessTorn(() => JSON.parse(text));
    if (old?.version === 1) {
      const { version: _, tokenKey, ...label } = old;
      const key = new TokenKey(Buffer.from(tokenKey, 'base64url'));
      const tokens = contents.filter(
        (token): token is NonNullable<typeof token> => !!unlessTorn(() => token && key.verify(decodeToken(token))),
      );
      await this.#stock(ledger, { ...label, keys: [tokenKey] }).create(tokens);
    }
    await rm(folder, { recursive: true, force: true, maxRetries: 3 });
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

/** Gives a fault of the ledger or the file system the wallet's code, and passes any other on. */
export function walletFault(error: unknown): never {
  const ofLedger = error instanceof TacetError && error.code === 'DATA_UNUSABLE';
  if (!ofLedger && !(error instanceof Error && 'syscall' in error)) throw error;
  const message = ofLedger ? error.message : `${messageOf(error)}. Give a --data folder that you can write to.`;
  throw new TacetError('WALLET_UNAVAILABLE', `The wallet cannot be used, and no call was made. ${message}`, {
    cause: error,
  });
}

/** What is held for a gateway, read without any connection. A copied wallet holds nothing, and is left as it is. */
export async function readBalance(place: string | DataKeyPlace, gatewayKey: string): Promise<Balance> {
  const at = typeof place === 'string' ? { data: place } : place;
  const root = rootOf(at.data, gatewayKey);
  if (!existsSync(root) || (await folderOrigin(root)) === 'copy') return [];
  const store = new WalletStore(at, gatewayKey);
  try {
    return balanceOf(await store.all().catch(walletFault), Date.now());
  } finally {
    await store.close();
  }
}

export function balanceOf(stocks: readonly Stock[], now: number): Balance {
  const generation = Math.max(...stocks.map(({ label }) => label.generation));
  return stocks
    .filter(({ label }) => label.end > now && label.generation === generation)
    .sort((a, b) => a.label.start - b.label.start || widestFirst(a.label, b.label))
    .map(({ label: { scope, start, end }, worth }) => ({ scope, tokens: worth, validFrom: start, validUntil: end }));
}

/** The keys of the gateways for which the folder holds a wallet. */
export async function listWallets(data: string): Promise<string[]> {
  const names = (await readdir(join(data, 'wallet')).catch(unlessGone).catch(walletFault)) ?? [];
  return names
    .filter((name) => /^[0-9a-f]{64}$/.test(name))
    .map((name) => Buffer.from(name, 'hex').toString('base64url'));
}
