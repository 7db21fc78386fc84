import { appendFileSync, closeSync, mkdtempSync, openSync, readSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { StringDecoder } from 'node:string_decoder';
import { messageOf, TacetError } from '@tacet/shared/errors';

/** How much input goes to each pile. Only one pile is in memory at a time. */
const PILE_BYTES = 8 * 2 ** 20;
const MAX_PILES = 4096;
const BUFFERED_BYTES = 4 * 2 ** 20;

/**
 * Sorts items into piles by a hash, on disk once they outgrow a few megabytes. Items with one hash share a pile, so a
 * join over any number of records needs only one pile in memory.
 */
export class Piles<Item> {
  readonly count: number;
  readonly #buffers: string[][];
  readonly #onDisk = new Set<number>();
  #buffered = 0;
  #folder: string | undefined;

  constructor(inputBytes: number) {
    this.count = Math.min(MAX_PILES, Math.max(1, Math.ceil(inputBytes / PILE_BYTES)));
    this.#buffers = Array.from({ length: this.count }, () => []);
  }

  /** `hash` is in hex. */
  add(hash: string, item: Item): void {
    const line = JSON.stringify(item);
    this.#buffers[(Number.parseInt(hash.slice(0, 8), 16) || 0) % this.count]?.push(line);
    this.#buffered += line.length;
    if (this.#buffered > BUFFERED_BYTES) this.#flush();
  }

  /** In the order in which they were added. */
  *read(pile: number): Generator<Item> {
    if (this.#onDisk.has(pile)) {
      const file = openSync(join(this.#folder as string, String(pile)), 'r');
      const [chunk, decoder] = [Buffer.allocUnsafe(65_536), new StringDecoder()];
      try {
        for (let rest = '', length = readSync(file, chunk); length > 0; length = readSync(file, chunk)) {
          const lines = (rest + decoder.write(chunk.subarray(0, length))).split('\n');
          rest = lines.pop() as string;
          for (const line of lines) yield JSON.parse(line);
        }
      } finally {
        closeSync(file);
      }
    }
    for (const line of this.#buffers[pile] ?? []) yield JSON.parse(line);
  }

  close(): void {
    if (this.#folder) rmSync(this.#folder, { recursive: true, force: true });
  }

  #flush(): void {
    try {
      this.#folder ??= mkdtempSync(join(tmpdir(), 'tacet-audit-'));
      for (const [pile, lines] of this.#buffers.entries()) {
        if (lines.length === 0) continue;
        appendFileSync(join(this.#folder, String(pile)), `${lines.splice(0).join('\n')}\n`);
        this.#onDisk.add(pile);
      }
      this.#buffered = 0;
    } catch (cause) {
      const advice = 'A large audit needs room for about twice its files. Set TMPDIR to a disk that has it.';
      throw new TacetError('CONFIG_ERROR', `Cannot write to ${tmpdir()}: ${messageOf(cause)}. ${advice}`);
    }
  }
}
