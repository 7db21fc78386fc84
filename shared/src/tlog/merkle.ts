/** The tree of RFC 6962 §2.1. Sizes may pass 2^32, so no bit operator is used on them. */
import { hash } from 'node:crypto';

export const HASH_BYTES = 32;
const [LEAF, NODE] = [Uint8Array.of(0), Uint8Array.of(1)];

export const sha256 = (...parts: Uint8Array[]): Buffer => hash('sha256', Buffer.concat(parts), 'buffer');
export const leafHash = (entry: Uint8Array | string): Buffer => sha256(LEAF, Buffer.from(entry));
export const nodeHash = (left: Uint8Array, right: Uint8Array): Buffer => sha256(NODE, left, right);

/** The leaves from `start` up to, but not including, `end`. */
export type LeafRange = readonly [start: number, end: number];

/** The largest power of two that is at most `count`. */
function powerWithin(count: number): number {
  let power = 1;
  while (power * 2 <= count) power *= 2;
  return power;
}

/** The perfect subtrees that make up a node of the tree, from the left. */
export function perfectRanges([start, end]: LeafRange): LeafRange[] {
  const ranges: LeafRange[] = [];
  for (let at = start; at < end; at += powerWithin(end - at)) ranges.push([at, at + powerWithin(end - at)]);
  return ranges;
}

/** The root over the hashes of `perfectRanges`. */
export const joinPerfect = (hashes: readonly Buffer[]): Buffer =>
  hashes.length === 0 ? sha256() : hashes.reduceRight((right, left) => nodeHash(left, right));

/** A tree that grows by leaves, and keeps only its right edge. */
export class Tree {
  #size: number;
  readonly #edge: Buffer[];

  /** `edge` has the hashes of `perfectRanges([0, size])`. */
  constructor(size = 0, edge: readonly Buffer[] = []) {
    this.#size = size;
    this.#edge = [...edge];
  }

  get size(): number {
    return this.#size;
  }

  get root(): Buffer {
    return joinPerfect(this.#edge);
  }

  push(leaf: Buffer): void {
    let node = leaf;
    for (let at = this.#size++; at % 2 === 1; at = (at - 1) / 2) node = nodeHash(this.#edge.pop() as Buffer, node);
    this.#edge.push(node);
  }
}

export function rootOf(leaves: readonly Buffer[]): Buffer {
  const tree = new Tree();
  for (const leaf of leaves) tree.push(leaf);
  return tree.root;
}

/** From the root down towards a leaf, until `stop`: the node reached, and the siblings passed, lowest first. */
function descend(
  index: number,
  size: number,
  stop: (node: LeafRange) => boolean,
): { node: LeafRange; siblings: LeafRange[] } {
  const siblings: LeafRange[] = [];
  let [start, end] = [0, size];
  while (!stop([start, end])) {
    const middle = start + powerWithin(end - start - 1);
    siblings.unshift(index < middle ? [middle, end] : [start, middle]);
    if (index < middle) end = middle;
    else start = middle;
  }
  return { node: [start, end], siblings };
}

/** The nodes whose hashes prove that a leaf is in the tree (§2.1.1). */
export const inclusionRanges = (index: number, size: number): LeafRange[] =>
  descend(index, size, ([start, end]) => end - start <= 1).siblings;

/** The nodes whose hashes prove that the tree extends its first `old` leaves (§2.1.2). */
export function consistencyRanges(old: number, size: number): LeafRange[] {
  if (old === 0) return [];
  const { node, siblings } = descend(old - 1, size, ([, end]) => end <= old);
  return node[0] === 0 ? siblings : [node, ...siblings];
}

export interface TreeHead {
  readonly size: number;
  readonly root: Buffer;
}

const areHashes = (hashes: readonly Buffer[]): boolean => hashes.every(({ length }) => length === HASH_BYTES);

export function verifyInclusion(leaf: Buffer, index: number, path: readonly Buffer[], tree: TreeHead): boolean {
  if (!Number.isSafeInteger(index) || index < 0 || index >= tree.size) return false;
  const ranges = inclusionRanges(index, tree.size);
  if (ranges.length !== path.length || !areHashes([leaf, ...path])) return false;
  const climb = (node: Buffer, sibling: Buffer, at: number): Buffer =>
    (ranges[at] as LeafRange)[0] > index ? nodeHash(node, sibling) : nodeHash(sibling, node);
  return path.reduce(climb, leaf).equals(tree.root);
}

/** An empty tree has no proof, and fails. */
export function verifyConsistency(old: TreeHead, proof: readonly Buffer[], tree: TreeHead): boolean {
  if (old.size < 1 || old.size > tree.size) return false;
  const { node, siblings } = descend(old.size - 1, tree.size, ([, end]) => end <= old.size);
  const [first, ...path] = node[0] === 0 ? [old.root, ...proof] : proof;
  if (!first || path.length !== siblings.length || !areHashes(proof)) return false;
  let [before, after] = [first, first];
  for (const [at, sibling] of path.entries()) {
    if ((siblings[at] as LeafRange)[0] >= old.size) after = nodeHash(after, sibling);
    else [before, after] = [nodeHash(sibling, before), nodeHash(sibling, after)];
  }
  return before.equals(old.root) && after.equals(tree.root);
}
