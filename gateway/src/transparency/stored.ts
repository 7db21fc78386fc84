/**
 * A log in the store. Its head is one entry with the last tile of every level, and changes only by compare-and-set, so
 * nodes agree on one history and a crash loses no leaf that was ever signed. A full tile is stored under its own name
 * before the head lets go of it. It follows from a head that is already committed, so every node writes the same bytes.
 */
import { utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import {
  checkpointText,
  hashOfRange,
  type LeafRange,
  type LogKind,
  type LogName,
  leafHash,
  logKey,
  logPath,
  type NoteKey,
  originOf,
  rootOf,
  signatureLine,
  TILE_WIDTH,
} from '@tacet/shared/tlog';
import { NEVER, parseStored, type Store } from '../store/store.ts';

export interface LogOwner {
  readonly store: Store;
  readonly identity: { readonly publicKey: string; sign(message: Uint8Array): Uint8Array };
}

/** A public entry, and numbers beside it that are never published. */
export type Leaf = readonly [entry: string, ...notes: number[]];

interface Head<State> {
  readonly series: number;
  /** The `lastRecovery` under which this history is known to be whole. */
  readonly recovery: number;
  readonly size: number;
  readonly leaves: readonly Leaf[];
  /** From level 1 up, in base64. */
  readonly hashes: readonly (readonly string[])[];
  /** What the log's user must change together with its leaves. */
  readonly state: State;
  /** The names of the last heads of earlier series, oldest first. */
  readonly earlier: readonly string[];
}

export interface Cosignature {
  readonly size: number;
  readonly line: string;
}

const CACHED_TILES = 16;
const encode = (value: object): Uint8Array => utf8(JSON.stringify({ version: 1, ...value }));
const hashesOf = (level: number, items: readonly unknown[]): Buffer[] =>
  items.map((item) => (level === 0 ? leafHash((item as Leaf)[0]) : Buffer.from(item as string, 'base64')));

/** A log as of one head. */
export class Snapshot<State = unknown> {
  readonly name: LogName;
  readonly head: Head<State>;
  readonly #owner: LogOwner;
  readonly #bytes: Uint8Array;
  readonly #tiles = new Map<string, readonly unknown[]>();

  constructor(owner: LogOwner, kind: LogKind, bytes: Uint8Array) {
    this.#owner = owner;
    this.#bytes = bytes;
    this.head = parseStored<Head<State>>(bytes, 'The transparency logs');
    this.name = { owner: owner.identity.publicKey, kind, series: this.head.series };
  }

  /** Of nodes that start a log at once, the first wins. */
  static async create<State>(
    owner: LogOwner,
    kind: LogKind,
    start: Pick<Head<State>, 'series' | 'recovery' | 'state'>,
  ): Promise<Snapshot<State>> {
    const bytes = encode({ ...start, size: 0, leaves: [], hashes: [], earlier: [] });
    return new Snapshot(owner, kind, (await owner.store.putIfAbsent('logs', kind, bytes, NEVER)) ?? bytes);
  }

  get size(): number {
    return this.head.size;
  }

  /** The leaves of one bundle. */
  async bundle(index: number): Promise<readonly Leaf[]> {
    return (await this.#tile(0, index)) as Leaf[];
  }

  async leaf(index: number): Promise<Leaf> {
    return (await this.bundle(Math.floor(index / TILE_WIDTH)))[index % TILE_WIDTH] as Leaf;
  }

  /** The first leaf for which `holds`, which must then hold for all later ones; or the size. */
  async search(holds: (leaf: Leaf) => boolean): Promise<number> {
    let [low, high] = [0, this.size];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (holds(await this.leaf(middle))) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  async tileHashes(level: number, index: number): Promise<Buffer[]> {
    return hashesOf(level, await this.#tile(level, index));
  }

  async hashes(ranges: readonly LeafRange[]): Promise<Buffer[]> {
    const read = new Map<string, Promise<Buffer[]>>();
    const once = (level: number, index: number): Promise<Buffer[]> => {
      const name = `${level}/${index}`;
      return read.get(name) ?? (read.set(name, this.tileHashes(level, index)).get(name) as Promise<Buffer[]>);
    };
    return Promise.all(ranges.map((range) => hashOfRange(range, once)));
  }

  /** Signed by the log alone. Ed25519 has no randomness, so every node signs the same bytes. */
  async checkpoint(size = this.size): Promise<string> {
    const [root] = (await this.hashes([[0, size]])) as [Buffer];
    const text = checkpointText(originOf(this.name), { size, root });
    return `${text}\n${signatureLine(logKey(this.name), this.#owner.identity.sign(utf8(text)))}`;
  }

  /** Each witness's latest, by `witnessId`. One from beyond this head is left out. */
  async cosignatures(): Promise<Record<string, Cosignature>> {
    const all = this.#cosignaturesIn(await this.#owner.store.get('logs', this.#key('cosignatures')));
    return Object.fromEntries(Object.entries(all).filter(([, { size }]) => size <= this.size));
  }

  /** With every cosignature that is for this size. */
  async cosigned(size = this.size): Promise<string> {
    const lines = Object.values(await this.cosignatures()).flatMap((each) => (each.size === size ? each.line : []));
    return (await this.checkpoint(size)) + lines.join('');
  }

  async keepCosignature(witness: NoteKey, line: string): Promise<void> {
    const { store } = this.#owner;
    const [key, id] = [this.#key('cosignatures'), witnessId(witness)];
    for (;;) {
      const before = await store.get('logs', key);
      const all = this.#cosignaturesIn(before);
      if ((all[id]?.size ?? -1) >= this.size) return;
      const next = encode({ all: { ...all, [id]: { size: this.size, line } } });
      if (
        before
          ? await store.replace('logs', key, before, next, NEVER)
          : !(await store.putIfAbsent('logs', key, next, NEVER))
      )
        return;
    }
  }

  /** Resolves to nothing if another node has changed the log since this head. */
  async append(leaf: Leaf, state: State): Promise<Snapshot<State> | undefined> {
    const rows: (readonly unknown[])[] = [this.head.leaves, ...this.head.hashes];
    let item: unknown = leaf;
    for (let level = 0; item !== undefined; level++) {
      let row = rows[level] ?? [];
      if (row.length === TILE_WIDTH) {
        const key = this.#key(`${level}/${this.#lastIndex(level)}`);
        await this.#owner.store.put('logs', key, encode({ items: row }), NEVER);
        row = [];
      }
      row = [...row, item];
      rows[level] = row;
      item = row.length === TILE_WIDTH ? rootOf(hashesOf(level, row)).toString('base64') : undefined;
    }
    const [leaves, ...hashes] = rows as [Leaf[], ...string[][]];
    return this.change({ size: this.size + 1, leaves, hashes, state });
  }

  /** Ends this series, which stays readable, and begins an empty one. */
  async restart(recovery: number, state: State): Promise<Snapshot<State> | undefined> {
    const last = this.#key(`last-${this.size}`);
    await this.#owner.store.put('logs', last, this.#bytes, NEVER);
    // By the clock, since the store may have lost a series too.
    const series = Math.max(this.name.series + 1, Date.now());
    const earlier = [...this.head.earlier, last];
    return this.change({ series, recovery, size: 0, leaves: [], hashes: [], state, earlier });
  }

  async change(changes: Partial<Head<State>>): Promise<Snapshot<State> | undefined> {
    const bytes = encode({ ...this.head, ...changes });
    const won = await this.#owner.store.replace('logs', this.name.kind, this.#bytes, bytes, NEVER);
    return won ? new Snapshot(this.#owner, this.name.kind, bytes) : undefined;
  }

  #key(name: string): string {
    return `${logPath(this.name)}/${name}`;
  }

  #cosignaturesIn(bytes: Uint8Array | undefined): Record<string, Cosignature> {
    return bytes ? parseStored<{ all: Record<string, Cosignature> }>(bytes, 'The cosignatures').all : {};
  }

  #lastIndex(level: number): number {
    return Math.ceil(Math.floor(this.size / TILE_WIDTH ** level) / TILE_WIDTH) - 1;
  }

  async #tile(level: number, index: number): Promise<readonly unknown[]> {
    if (index === this.#lastIndex(level)) return level === 0 ? this.head.leaves : (this.head.hashes[level - 1] ?? []);
    const key = this.#key(`${level}/${index}`);
    const items =
      this.#tiles.get(key) ?? parseStored<{ items: unknown[] }>(await readPart(this.#owner, key), 'The tiles').items;
    if (this.#tiles.size >= CACHED_TILES) this.#tiles.clear();
    this.#tiles.set(key, items);
    return items;
  }
}

/** Whether this key is a full tile's or an ended head's. A log writes each before it relies on it, so a stray one does no harm. */
export const isLogPart = (key: string): boolean => /\/(\d+\/\d+|last-\d+)$/.test(key);

export const witnessId = ({ publicKey }: NoteKey): string => publicKey.toString('base64');

async function readPart({ store }: LogOwner, key: string): Promise<Uint8Array> {
  const bytes = await store.get('logs', key);
  if (bytes) return bytes;
  throw new TacetError('STORE_DAMAGED', `The store has lost the part ${key} of a transparency log. Restore a backup.`);
}

/** Nothing if no server has started this log. */
export async function readLog<State>(owner: LogOwner, kind: LogKind): Promise<Snapshot<State> | undefined> {
  const bytes = await owner.store.get('logs', kind);
  return bytes && new Snapshot(owner, kind, bytes);
}

/** Every series, oldest first. */
export async function readSeries<State>(owner: LogOwner, kind: LogKind): Promise<Snapshot<State>[]> {
  const current = await readLog<State>(owner, kind);
  if (!current) return [];
  const earlier = await Promise.all(current.head.earlier.map((key) => readPart(owner, key)));
  return [...earlier.map((bytes) => new Snapshot<State>(owner, kind, bytes)), current];
}
