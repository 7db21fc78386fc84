/** c2sp.org/tlog-tiles: a tree as static files. */
import { joinPerfect, type LeafRange, perfectRanges, rootOf } from './merkle.ts';
import { malformedLog } from './note.ts';

export const TILE_WIDTH = 256;

export interface Tile {
  readonly level: number | 'entries';
  readonly index: number;
  readonly width: number;
}

export function tilePath({ level, index, width }: Tile): string {
  const digits = String(index);
  const groups = digits.padStart(Math.ceil(digits.length / 3) * 3, '0').replace(/\d{3}(?!$)/g, 'x$&/');
  return `tile/${level}/${groups}${width < TILE_WIDTH ? `.p/${width}` : ''}`;
}

/** The tiles that a tree of `size` has, and one of `old` did not have at that width. */
export function* newTiles(old: number, size: number): Generator<Tile> {
  for (let level = 0; ; level++) {
    const [had, has] = [Math.floor(old / TILE_WIDTH ** level), Math.floor(size / TILE_WIDTH ** level)];
    if (has <= had) return;
    for (let index = Math.floor(had / TILE_WIDTH); index * TILE_WIDTH < has; index++) {
      const width = Math.min(TILE_WIDTH, has - index * TILE_WIDTH);
      if (level === 0) yield { level: 'entries', index, width };
      yield { level, index, width };
    }
  }
}

export function encodeBundle(entries: readonly Uint8Array[]): Buffer {
  return Buffer.concat(entries.flatMap((entry) => [Uint8Array.of(entry.length >> 8, entry.length), entry]));
}

export function decodeBundle(bundle: Buffer): Buffer[] {
  const entries: Buffer[] = [];
  for (let at = 0; at < bundle.length; ) {
    const end = at + 2 > bundle.length ? Number.POSITIVE_INFINITY : at + 2 + bundle.readUInt16BE(at);
    if (end > bundle.length || entries.length === TILE_WIDTH) throw malformedLog('A bundle of entries is malformed.');
    entries.push(bundle.subarray(at + 2, end));
    at = end;
  }
  return entries;
}

export type ReadHashes = (level: number, index: number) => Promise<readonly Buffer[]>;

/** The hash of a node of the tree. Each perfect subtree in it is a run of hashes within one tile. */
export async function hashOfRange(range: LeafRange, read: ReadHashes): Promise<Buffer> {
  const hashes: Buffer[] = [];
  for (const [start, end] of perfectRanges(range)) {
    let level = 0;
    while (TILE_WIDTH ** (level + 1) <= end - start) level++;
    const [first, count] = [start / TILE_WIDTH ** level, (end - start) / TILE_WIDTH ** level];
    const tile = await read(level, Math.floor(first / TILE_WIDTH));
    hashes.push(rootOf(tile.slice(first % TILE_WIDTH, (first % TILE_WIDTH) + count)));
  }
  return joinPerfect(hashes);
}
