import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { endianness } from 'node:os';

// Offsets and flags are those of mdb.c in lmdb-js 3, for 64-bit little-endian machines.
const KNOWN_LAYOUT = endianness() === 'LE' && process.arch.endsWith('64');
const MAGIC = 0xbeefc0de;
const META = { bytes: 168, magic: 24, pageSize: 48, trees: [48, 96], lastPage: 144, transaction: 152 } as const;
const PAGE = { flags: 18, lower: 20, header: 24, branch: 1, leaf: 2 } as const;
const NODE = { flags: 4, keySize: 6, header: 8, overflow: 1, tree: 2 } as const;
const TREE_ROOT = 40;
const NO_PAGE = 2 ** 64;

/** A larger file has its pages read only if it looks cut, so that opening stays quick. */
const ALWAYS_READ_BYTES = 32 * 1024 * 1024;

type Read = (position: number, length: number) => Buffer;
const u64 = (bytes: Buffer, at: number): number => Number(bytes.readBigUInt64LE(at));

/** What is wrong with an LMDB file, as in "is empty". It only reads. */
export function damageOf(path: string): string | undefined {
  const fd = openSync(path, 'r');
  const read: Read = (position, length) => {
    const bytes = Buffer.alloc(length);
    readSync(fd, bytes, 0, length, position);
    return bytes;
  };
  try {
    if (fstatSync(fd).size === 0) return 'is empty';
    if (!KNOWN_LAYOUT) return undefined;
    const first = read(0, META.bytes);
    const pageSize = first.readUInt32LE(META.pageSize);
    if (first.readUInt32LE(META.magic) !== MAGIC) return 'is not an LMDB file';
    if (fstatSync(fd).size < 2 * pageSize || pageSize < 512) return 'is cut short';

    const meta = currentMeta(read, pageSize);
    const pages = Math.floor(fstatSync(fd).size / pageSize);
    // A sound file may be short too: LMDB does not write last pages that are free.
    if (pages > u64(meta, META.lastPage) && pages * pageSize > ALWAYS_READ_BYTES) return undefined;
    const damage = damageInTrees(read, meta, pageSize, pages);
    // Another process that writes meanwhile may reuse the pages being read.
    return damage && currentMeta(read, pageSize).equals(meta) ? damage : undefined;
  } finally {
    closeSync(fd);
  }
}

function currentMeta(read: Read, pageSize: number): Buffer {
  const [even, odd] = [read(0, META.bytes), read(pageSize, META.bytes)];
  return u64(even, META.transaction) >= u64(odd, META.transaction) ? even : odd;
}

function damageInTrees(read: Read, meta: Buffer, pageSize: number, pages: number): string | undefined {
  const waiting = META.trees.map((tree) => u64(meta, tree + TREE_ROOT));
  const seen = new Set<number>();
  try {
    for (let number = waiting.pop(); number !== undefined; number = waiting.pop()) {
      if (number === NO_PAGE) continue;
      if (number >= pages) return 'is cut short';
      const page = read(number * pageSize, pageSize);
      const kind = page.readUInt16LE(PAGE.flags) & (PAGE.branch | PAGE.leaf);
      if (u64(page, 0) !== number || kind === 0 || seen.has(number)) return 'has damaged pages';
      seen.add(number);
      for (let slot = 0; slot < page.readUInt16LE(PAGE.lower); slot += 2) {
        const node = PAGE.header + page.readUInt16LE(PAGE.header + slot);
        const flags = page.readUInt16LE(node + NODE.flags);
        const data = node + NODE.header + page.readUInt16LE(node + NODE.keySize);
        if (kind === PAGE.branch) waiting.push(page.readUIntLE(node, 6));
        else if (flags & NODE.tree) waiting.push(u64(page, data + TREE_ROOT));
        // A first page, a transaction, and a count of pages.
        else if (flags & NODE.overflow && u64(page, data) + u64(page, data + 16) > pages) return 'is cut short';
      }
    }
  } catch (error) {
    if (error instanceof RangeError) return 'has damaged pages';
    throw error;
  }
  return undefined;
}
