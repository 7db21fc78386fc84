import { createHmac, randomUUID } from 'node:crypto';
import { mkdir, open, readdir, readFile, rename, rm, unlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { type DataKey, syncFolder, writePrivate } from '@tacet/runtime/files';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { CHANGE_COUNT, type PeriodName, type Scope, VOUCHER_VALUES } from '@tacet/shared/tokens';

/** Which keys a stock is for, and what they pay for. */
export interface Label extends PeriodName, Scope {
  /** As in the directory: one for each voucher value, or one alone for plain tokens. */
  readonly keys: readonly string[];
  readonly scope: string;
  /** Set for an outside issuer, whose scope only the gateway knows. */
  readonly outside?: boolean | undefined;
}

/** A request that is on disk, and so can be made again, byte for byte, until its answer is on disk too. */
export interface Order {
  readonly file: string;
  readonly seed: Uint8Array;
  /** What it asks for. */
  readonly values: readonly number[];
  /** What pays for a change. A draw has none. */
  readonly voucher?: Uint8Array;
}

/** In a batch, the order that it answers. A batch without one was never finished, and does not count. */
const PAID = 'paid';
const DRAWN = 'drawn';
const DOUBTED = 'doubted';
const CONTEXT = 'wallet';

/** For a file that another process may have taken, or a folder that it may have cleared away. */
export function unlessGone(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
  return undefined;
}

/** Every file's name starts with its value: that of a voucher, of the voucher in a change, or 0 for a draw. */
const valueIn = (file: string): number => Number.parseInt(file, 10);

/**
 * The vouchers of one scope in one period. Each step is one rename or unlink, which only one process can win. So there
 * is no lock, and a crash leaves every voucher in exactly one place:
 *
 *     ID.batch/VALUE-N    a voucher; whoever unlinks a token owns it
 *     VALUE-ID.order      a voucher that is being changed, renamed from its batch; or a draw
 *     ID.batch/paid       an order, renamed into the batch that answers it once that is written
 */
export class Stock {
  label: Label;
  readonly #folder: string;
  readonly #key: DataKey;
  /** The files last seen in each finished batch. A batch only shrinks, so it is read once. */
  readonly #batches = new Map<string, Set<string>>();
  /** By value, those that this process has not tried to take. Another may have. */
  readonly #held = new Map<number, { batch: string; file: string }[]>(VOUCHER_VALUES.map((value) => [value, []]));
  #root: string[] = [];
  #scans: Promise<unknown> = Promise.resolve();
  #nextScan: Promise<void> | undefined;

  constructor(folder: string, label: Label, key: DataKey) {
    this.label = label;
    this.#folder = folder;
    this.#key = key;
  }

  /** In the order of `VOUCHER_VALUES`. A voucher that is being changed still counts. */
  get counts(): number[] {
    return VOUCHER_VALUES.map((value) => (this.#held.get(value)?.length ?? 0) + this.#orders(value).length);
  }

  /** In calls. */
  get worth(): number {
    return this.counts.reduce((sum, count, index) => sum + count * (VOUCHER_VALUES[index] ?? 0), 0);
  }

  /** Whether the period's share has been drawn. */
  get drawn(): boolean {
    return this.#root.includes(DRAWN);
  }

  async markDrawn(): Promise<void> {
    await writeFile(join(this.#folder, DRAWN), '', { mode: 0o600 });
    await this.scan();
  }

  /** Whether it lost tokens on the gateway's word alone, and its user has not asked for a draw since. */
  get doubted(): boolean {
    return this.#root.includes(DOUBTED);
  }

  async markDoubted(doubted: boolean): Promise<void> {
    const mark = join(this.#folder, DOUBTED);
    await (doubted ? writeFile(mark, '', { mode: 0o600 }).catch(unlessGone) : rm(mark, { force: true }));
    await this.scan();
  }

  /** Takes in what has been written since the last scan. Callers that ask together share one. */
  scan(): Promise<void> {
    this.#nextScan ??= this.#scans.then(() => {
      this.#nextScan = undefined;
      return this.#scan();
    });
    this.#scans = this.#nextScan.catch(() => {});
    return this.#nextScan;
  }

  async take(): Promise<Uint8Array | undefined> {
    for (;;) {
      const sealed = await this.#claim(1, async (path) => {
        const bytes = await readFile(path);
        await unlink(path);
        return bytes;
      });
      const token = sealed && this.#key.open(sealed, CONTEXT);
      if (token || !sealed) return token;
    }
  }

  async orderDraw(values: readonly number[]): Promise<void> {
    const sealed = this.#key.seal(utf8(JSON.stringify(values)), CONTEXT);
    await writePrivate(join(this.#folder, `0-${randomUUID()}.order`), sealed);
    await this.scan();
  }

  /** The open orders for changing this value, with vouchers added to make `count` if there are so many. 0 gives the draws. */
  async orders(value: number, count = 0): Promise<Order[]> {
    for (let open = this.#orders(value).length; open < count; open++) {
      await this.#claim(value, (path) =>
        rename(path, join(this.#folder, `${value}-${randomUUID()}.order`)).then(() => true),
      );
    }
    // An order that a power cut turned back into a voucher would be made again with another seed, and refused.
    if (count > 0) await sync(this.#folder);
    await this.scan();
    const orders = await Promise.all(this.#orders(value).map((file) => this.#read(file)));
    return orders.filter((order) => order !== undefined);
  }

  /** Keeps an order's answer, unless another process has done so. */
  complete(order: Order, vouchers: readonly Uint8Array[]): Promise<void> {
    return this.#write(vouchers, order.values, (paid) => rename(join(this.#folder, order.file), paid));
  }

  /** Keeps tokens from elsewhere. If `source` is given, they count only as that file goes, and so only once. */
  add(tokens: readonly Uint8Array[], source?: string): Promise<void> {
    return this.#write(tokens, [], (paid) => (source ? rename(source, paid) : writeFile(paid, '', { mode: 0o600 })));
  }

  async cancel({ file }: Pick<Order, 'file'>): Promise<void> {
    await rm(join(this.#folder, file), { force: true });
    await this.scan();
  }

  /** Drops the tokens, and the orders that could bring the same tokens back. */
  async dropTokens(): Promise<void> {
    await this.scan();
    for (const file of this.#orders(CHANGE_COUNT)) await this.cancel({ file });
    while (await this.take());
  }

  /** The mark of the period's draw stays, or the gateway could cause another by refusing a call. */
  async dropAll(): Promise<void> {
    await this.scan();
    const contents = this.#root.filter((name) => /\.(batch|order)$/.test(name));
    for (const name of contents) await rm(join(this.#folder, name), { recursive: true, force: true, maxRetries: 3 });
    for (const held of this.#held.values()) held.length = 0;
    await this.scan();
  }

  #orders(value: number): string[] {
    return this.#root.filter((file) => file.endsWith('.order') && valueIn(file) === value);
  }

  async #read(file: string): Promise<Order | undefined> {
    const sealed = await readFile(join(this.#folder, file)).catch(unlessGone);
    const content = sealed && this.#key.open(sealed, CONTEXT);
    if (!content) return void (await this.cancel({ file }));
    const seed = createHmac('sha256', this.#key.derive('wallet blinding')).update(file).digest();
    if (valueIn(file) === 0) return { file, seed, values: JSON.parse(decodeUtf8(content)) };
    return { file, seed, values: new Array(CHANGE_COUNT).fill(valueIn(file) / CHANGE_COUNT), voucher: content };
  }

  /** Removes one voucher of this value with `remove`, trying the next whenever another process came first. */
  async #claim<T>(value: number, remove: (path: string) => Promise<T>): Promise<T | undefined> {
    const held = this.#held.get(value) ?? [];
    for (let item = held.pop(); item; item = held.pop()) {
      const folder = join(this.#folder, item.batch);
      let result: T | undefined;
      try {
        result = await remove(join(folder, item.file)).catch(unlessGone);
      } catch (error) {
        held.push(item);
        throw error;
      }
      // A token that came back after a power cut would be shown twice, and tie two calls together.
      if (result) await sync(folder);
      const files = this.#batches.get(item.batch);
      if (files?.delete(item.file) && files.size === 0) await rm(folder, { recursive: true, force: true });
      if (result) return result;
    }
    return undefined;
  }

  async #write(
    vouchers: readonly Uint8Array[],
    values: readonly number[],
    finish: (paid: string) => Promise<void>,
  ): Promise<void> {
    const folder = join(this.#folder, `${randomUUID()}.batch`);
    try {
      await mkdir(folder, { mode: 0o700 });
      const writes = vouchers.map(async (voucher, index) => {
        const file = await open(join(folder, `${values[index] ?? 1}-${index}`), 'wx', 0o600);
        await file
          .writeFile(this.#key.seal(voucher, CONTEXT))
          .then(() => file.sync())
          .finally(() => file.close());
      });
      await Promise.allSettled(writes);
      await Promise.all([...writes, sync(folder), sync(dirname(folder))]);
      await finish(join(folder, PAID));
    } catch (error) {
      await rm(folder, { recursive: true, force: true });
      unlessGone(error);
    }
    // Were the order to come back after a power cut, so would tokens that have been spent.
    await Promise.all([sync(folder), sync(this.#folder)]);
    await this.scan();
  }

  /** Reads until the folder holds still, since a voucher that another process is moving could be missed in both places. */
  async #scan(): Promise<void> {
    let root = await this.#list('');
    for (let before: string[] = [], reads = 0; root.join() !== before.join() && reads < 8; reads++) {
      for (const batch of root.filter((name) => name.endsWith('.batch') && !this.#batches.has(name))) {
        // Listed once it is known to be finished: a listing made meanwhile could show `paid` and miss the rest.
        if (!(await this.#list(batch)).includes(PAID)) continue;
        const files = (await this.#list(batch)).filter((file) => this.#held.has(valueIn(file)));
        this.#batches.set(batch, new Set(files));
        for (const file of files) this.#held.get(valueIn(file))?.push({ batch, file });
      }
      [before, root] = [root, await this.#list('')];
    }
    this.#root = root;
    const present = new Set(root);
    for (const batch of this.#batches.keys()) if (!present.has(batch)) this.#batches.delete(batch);
  }

  async #list(name: string): Promise<string[]> {
    return (await readdir(join(this.#folder, name)).catch(unlessGone)) ?? [];
  }
}

const sync = (folder: string): Promise<void> => syncFolder(folder).catch(unlessGone);
