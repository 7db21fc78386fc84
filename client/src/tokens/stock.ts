import { randomBytes } from 'node:crypto';
import { CHANGE_COUNT, VOUCHER_VALUES } from '@tacet/shared/tokens';
import { keyPart, type Ledger, type OrderRow, type StockLabel, type StockRow } from '../ledger/index.ts';

/** A request that is in the ledger, and so can be made again, byte for byte, until its answer is there too. */
export interface Order {
  readonly seed: Uint8Array;
  /** What it asks for. */
  readonly values: readonly number[];
  /** What pays for a change. A draw has none. */
  readonly voucher?: Uint8Array | undefined;
}

const encode = (bytes: Uint8Array): string => Buffer.from(bytes).toString('base64url');
const decode = (text: string): Uint8Array => Buffer.from(text, 'base64url');
const newSeed = (): string => encode(randomBytes(32));

/**
 * The vouchers of one scope in one period. Each step is one transaction of the ledger, so several processes can share
 * a stock, and a crash leaves every voucher in exactly one place: held, in an order, or handed out.
 */
export class Stock {
  label: StockLabel;
  readonly #ledger: Ledger;
  readonly #key: string;

  constructor(ledger: Ledger, key: string, label: StockLabel) {
    this.label = label;
    this.#ledger = ledger;
    this.#key = key;
  }

  /** In the order of `VOUCHER_VALUES`. A voucher that is being changed still counts. */
  get counts(): number[] {
    const { held, orders } = this.#row;
    return VOUCHER_VALUES.map((value) => (held[value] ?? 0) + orders.filter(({ paid }) => paid === value).length);
  }

  /** In calls. */
  get worth(): number {
    return this.counts.reduce((sum, count, index) => sum + count * (VOUCHER_VALUES[index] ?? 0), 0);
  }

  /** Whether the period's share has been drawn. */
  get drawn(): boolean {
    return this.#row.drawn === true;
  }

  /** Whether it lost tokens on the gateway's word alone, and its user has not asked for a draw since. */
  get doubted(): boolean {
    return this.#row.doubted === true;
  }

  /** Makes the stock if it is new, with these tokens, and otherwise only gives it its label. */
  create(tokens: readonly Uint8Array[] = []): Promise<void> {
    return this.#ledger.writeDurably(() => {
      const known = this.#ledger.stocks.get(this.#key);
      const row = { ...this.#row, label: this.label };
      if (!known) for (const token of tokens) this.#push(row, 1, token);
      this.#ledger.stocks.put(this.#key, row);
    });
  }

  async mark(marks: Pick<StockRow, 'drawn' | 'doubted'>): Promise<void> {
    await this.#change((row) => Object.assign(row, marks));
  }

  /** It resolves once the token is gone from the disk: one that came back would be shown twice, and join two calls. */
  async take(): Promise<Uint8Array | undefined> {
    const token = this.#row.held[1] ? await this.#change((row) => this.#pop(row, 1)) : undefined;
    return token ? decode(token) : undefined;
  }

  /** Keeps a token from an outside issuer. */
  add(token: Uint8Array): Promise<void> {
    return this.#change((row) => this.#push(row, 1, token));
  }

  async orderDraw(values: readonly number[]): Promise<void> {
    await this.#change((row) => row.orders.push({ seed: newSeed(), paid: 0, values }));
  }

  /** The open orders for changing this value, with vouchers added to make `count` if there are so many. 0 gives the draws. */
  async orders(value: number, count = 0): Promise<Order[]> {
    const open = (row: StockRow): OrderRow[] => row.orders.filter(({ paid }) => paid === value);
    const fill = (row: StockRow): OrderRow[] => {
      const values = new Array(CHANGE_COUNT).fill(value / CHANGE_COUNT);
      while (open(row).length < count && row.held[value]) {
        const voucher = this.#pop(row, value);
        if (voucher) row.orders.push({ seed: newSeed(), paid: value, values, voucher });
      }
      return open(row);
    };
    const orders = (count > 0 ? await this.#change(fill) : open(this.#row)) ?? [];
    return orders.map(({ seed, values, voucher }) => ({
      seed: decode(seed),
      values,
      voucher: voucher ? decode(voucher) : undefined,
    }));
  }

  /** Closes an order and keeps what it brought, unless another process has done so. */
  complete(order: Order, vouchers: readonly Uint8Array[]): Promise<void> {
    return this.#change((row) => {
      const index = row.orders.findIndex(({ seed }) => seed === encode(order.seed));
      if (index < 0) return;
      row.orders.splice(index, 1);
      for (const [at, voucher] of vouchers.entries()) this.#push(row, order.values[at] ?? 1, voucher);
    });
  }

  /** Drops the tokens, and the orders that could bring the same tokens back. */
  dropTokens(): Promise<void> {
    return this.#change((row) => {
      row.orders = row.orders.filter(({ paid }) => paid !== CHANGE_COUNT);
      while (row.held[1]) this.#pop(row, 1);
    });
  }

  /** The mark of the period's draw stays, or the gateway could cause another by refusing a call. */
  dropAll(): Promise<void> {
    return this.#change((row) => {
      row.orders = [];
      for (const value of VOUCHER_VALUES) while (row.held[value]) this.#pop(row, value);
    });
  }

  async remove(): Promise<void> {
    await this.dropAll();
    await this.#ledger.writeDurably(() => this.#ledger.stocks.remove(this.#key));
  }

  get #row(): StockRow {
    return this.#ledger.stocks.get(this.#key) ?? { label: this.label, held: {}, orders: [] };
  }

  /** Does nothing to a stock that another process has removed. */
  async #change<T>(change: (row: StockRow) => T): Promise<T | undefined> {
    let result: T | undefined;
    await this.#ledger.writeDurably(() => {
      const row = this.#ledger.stocks.get(this.#key);
      if (!row) return;
      result = change(row);
      this.#ledger.stocks.put(this.#key, row);
    });
    return result;
  }

  #push({ held }: StockRow, value: number, voucher: Uint8Array): void {
    held[value] = (held[value] ?? 0) + 1;
    this.#ledger.vouchers.put(this.#topOf(held, value), encode(voucher));
  }

  #pop({ held }: StockRow, value: number): string | undefined {
    if (!held[value]) return undefined;
    const top = this.#topOf(held, value);
    const voucher = this.#ledger.vouchers.get(top);
    this.#ledger.vouchers.remove(top);
    held[value]--;
    return voucher;
  }

  /** The vouchers of one value are a stack of rows, so that taking one rewrites no others. */
  #topOf(held: StockRow['held'], value: number): string {
    return `${keyPart(this.#key)}${value}-${held[value]}`;
  }
}
