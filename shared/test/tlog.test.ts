import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeWith, readVector } from '../../test/support/needs.ts';
import '../../test/support/seed.ts';
import * as tlog from '../src/tlog/index.ts';

const bytes = (text: string) => Buffer.from(text, 'base64');
const leaves = (count: number) => Array.from({ length: count }, (_, n) => tlog.leafHash(String(n)));

describeWith(['vectors'], 'the published vectors', () => {
  it('gives each root', () => {
    const { leaves, rootsBySize } = readVector('tlog', 'tree.json');
    const hashes = leaves.map((leaf) => tlog.leafHash(Buffer.from(leaf, 'hex')));
    expect(rootsBySize.map((_, size) => tlog.rootOf(hashes.slice(0, size)).toString('hex'))).toEqual(rootsBySize);
  });

  it('judges each inclusion and consistency proof', () => {
    for (const { name, leafIdx, treeSize, leafHash, root, proof, wantErr } of readVector('tlog', 'inclusion.json')) {
      const tree = { size: treeSize, root: bytes(root) };
      expect(tlog.verifyInclusion(bytes(leafHash), leafIdx, (proof ?? []).map(bytes), tree), name).toBe(!wantErr);
    }
    for (const { name, size1, size2, root1, root2, proof, wantErr } of readVector('tlog', 'consistency.json')) {
      const [old, tree] = [
        { size: size1, root: bytes(root1) },
        { size: size2, root: bytes(root2) },
      ];
      expect(tlog.verifyConsistency(old, (proof ?? []).map(bytes), tree), name).toBe(!wantErr);
    }
  });

  it('verifies signed notes, and refuses them changed', () => {
    for (const { vkey, note } of readVector('tlog', 'notes.json')) {
      const key = tlog.parseKey(vkey, tlog.KeyType.log)!;
      expect(note).toContain(tlog.signatureBy(tlog.parseNote(note), key)!.line);
      expect(() => tlog.signatureBy(tlog.parseNote(`x${note}`), key)).toThrow('does not verify');
      expect(tlog.signatureBy(tlog.parseNote(note), tlog.noteKey('other', 1, key.publicKey))).toBeUndefined();
      expect(tlog.parseKey(vkey, tlog.KeyType.witness)).toBeUndefined();
    }
  });
});

describe('the tree', () => {
  const all = leaves(700);
  const hashesOf = (ranges) => ranges.map(([start, end]) => tlog.rootOf(all.slice(start, end)));
  const headAt = (size: number) => ({ size, root: tlog.rootOf(all.slice(0, size)) });
  const pairs = fc.integer({ min: 1, max: 700 }).chain((size) => fc.tuple(fc.nat(size - 1), fc.constant(size)));

  it('proves every leaf and every earlier size, and nothing else', () => {
    const holds = ([index, size]: [number, number]) => {
      const [tree, old] = [headAt(size), headAt(index + 1)];
      const path = hashesOf(tlog.inclusionRanges(index, size));
      const proof = hashesOf(tlog.consistencyRanges(index + 1, size));
      expect(tlog.verifyInclusion(all[index]!, index, path, tree)).toBe(true);
      expect(tlog.verifyInclusion(tlog.leafHash('other'), index, path, tree)).toBe(false);
      expect(tlog.verifyConsistency(old, proof, tree)).toBe(true);
      expect(tlog.verifyConsistency({ ...old, root: tlog.leafHash('other') }, proof, tree)).toBe(false);
      const resumed = new tlog.Tree(index, hashesOf(tlog.perfectRanges([0, index])));
      for (const leaf of all.slice(index, size)) resumed.push(leaf);
      expect(resumed.root).toEqual(tree.root);
    };
    fc.assert(fc.property(pairs, holds), { numRuns: 30 });
  });

  it('names the tiles as tlog-tiles does', () => {
    expect(tlog.tilePath({ level: 1, index: 1234067, width: 256 })).toBe('tile/1/x001/x234/067');
    const paths = [...tlog.newTiles(0, 70_000)].filter(({ level }) => level !== 'entries').map(tlog.tilePath);
    expect(paths.slice(272)).toEqual([
      'tile/0/272',
      'tile/0/273.p/112',
      'tile/1/000',
      'tile/1/001.p/17',
      'tile/2/000.p/1',
    ]);
  });
});

describe('an interval', () => {
  it("gives each record a path of one length, whatever the interval's count", () => {
    const holds = (count: number, pick: number) => {
      const tree = new tlog.IntervalTree(Buffer.alloc(32, count));
      for (const [at, digest] of leaves(count).entries()) tree.push(digest, at === pick % count);
      const {
        root,
        path: [salt, ...siblings],
      } = tree.finish();
      const leaf = tlog.leafHash(Buffer.concat([salt!, leaves(count)[pick % count]!]));
      expect(siblings).toHaveLength(32);
      expect(
        siblings.reduce((a, b) => tlog.nodeHash(...([a, b].sort(Buffer.compare) as [Buffer, Buffer])), leaf),
      ).toEqual(root);
    };
    fc.assert(fc.property(fc.integer({ min: 1, max: 70 }), fc.nat(), holds), { numRuns: 50 });
  });

  it('that is idle has no hash in common with another', () => {
    const [a, b] = [0, 1].map(() => new tlog.IntervalTree(randomBytes(32)).finish());
    expect(new Set([a, b].flatMap((each) => [each!.root, each!.countHash].map(String))).size).toBe(4);
  });
});

describe('the parsers', () => {
  const checkpoint = `a/log\n3\n${all32(1)}\n\n— a/log ${randomBytes(68).toString('base64')}\n`;
  function all32(byte: number) {
    return Buffer.alloc(32, byte).toString('base64');
  }

  it('read back a proof, and refuse any damage with one code', () => {
    const proof = { extra: Buffer.from('x'), index: 2, path: leaves(2), checkpoint };
    const text = tlog.formatProof(proof);
    expect(tlog.parseProof(text)).toEqual(proof);
    const damaged = (at: number, cut: number, put: string) => {
      try {
        tlog.parseCheckpoint(tlog.parseProof(text.slice(0, at) + put + text.slice(at + cut)).checkpoint);
      } catch (error) {
        expect(error).toMatchObject({ code: 'LOG_INVALID' });
      }
    };
    fc.assert(fc.property(fc.nat(text.length), fc.nat(40), fc.string({ unit: 'binary', maxLength: 3 }), damaged));
  });

  it.each([
    ['\n3\n', '\n03\n'],
    ['=\n\n', '\n\n'],
    ['\n\n', '\r\n\n'],
    ['— ', '- '],
  ])('refuse %j as %j', (good, bad) => {
    expect(tlog.parseCheckpoint(checkpoint).size).toBe(3);
    expect(() => tlog.parseCheckpoint(checkpoint.replace(good, bad))).toThrow();
  });
});

describe('a monitor', () => {
  const events = (kind: tlog.LogKind, entries: string[]) => {
    const watch = tlog.watchLeaves(kind);
    return entries.flatMap((entry, leaf) => watch(entry, leaf)).map(({ event, leaf }) => `${event} ${leaf}`);
  };
  const hash = Buffer.alloc(32).toString('base64');

  it('lists retirements, and reports two leaves for one period and keys that come back', () => {
    const entries = [
      'vouchers/v1 0 40 1',
      'keys/v1 0 10 1',
      'keys/v1 10 20 1',
      'keys/v1 10 20 2',
      'keys/v1 15 25 2',
      'keys/v1 20 30 1',
    ];
    expect(
      events(
        'keys',
        entries.map((entry) => `${entry} ${hash}\n`),
      ),
    ).toEqual(['retirement 3', 'two leaves 4', 'retired keys 5']);
  });

  it('reports intervals that overlap or skip, and lists a shorter retention', () => {
    const entries = ['0 10 99', '10 20 50', '10 30 60', '40 50 70'].map(
      (times) => `records/v1 ${times} ${hash} ${hash}\n`,
    );
    expect(events('records', entries)).toEqual(['shorter retention 1', 'two leaves 2', 'broken time 3']);
  });
});
