import type { Random } from '@tacet/shared/pacing';

/** 4 MiB, which remembers most of the last million cells. */
const INDEX_BITS = 20;
/** All of these choose the place. A sender can search for a key of its own that shares a few bytes with another's. */
const ENC_BYTES = 32;

/**
 * Tells a cell that was seen lately, at the same cost for every cell. A cell that it has forgotten passes once more,
 * which is safe, as any frame may be repeated. One new cell in four billion is taken for a repeat, and so is lost.
 */
export class Repeats {
  readonly #marks = new Int32Array(2 ** INDEX_BITS);
  /** A view of each `enc` itself would make V8 allocate memory for it. */
  readonly #words = new DataView(new ArrayBuffer(ENC_BYTES));
  /** Secret and odd, so that a sender cannot choose which cell its own displaces. */
  readonly #multiplier: number;

  constructor(random: Random) {
    this.#multiplier = (random() * 2 ** 32) | 1;
  }

  /** `enc` is new for every cell, and under either KEM so are its first 32 bytes. */
  isRepeat(enc: Uint8Array): boolean {
    const words = this.#words;
    for (let at = 0; at < ENC_BYTES; at++) words.setUint8(at, enc[at] as number);
    let hash = 0;
    for (let at = 0; at < ENC_BYTES; at += 4) hash = Math.imul(hash + words.getInt32(at), this.#multiplier);
    const index = hash >>> (32 - INDEX_BITS);
    const mark = words.getInt32(4);
    const repeat = this.#marks[index] === mark;
    this.#marks[index] = mark;
    return repeat;
  }
}
