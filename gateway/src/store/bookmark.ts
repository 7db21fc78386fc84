import { closeSync, constants, mkdirSync, openSync, readFileSync, writeSync } from 'node:fs';
import { dirname } from 'node:path';

/** Each note covers the last one whole, and takes no new block of a full disk. */
const NOTE_BYTES = 4096;

/**
 * A note beside a store of how far the store has come. It is written after the store and never synced, so it may lag
 * or be missing, but it is ahead only of a store that has gone back.
 */
export class Bookmark<T> {
  readonly #path: string;
  #fd: number | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  read(): T | undefined {
    try {
      return JSON.parse(readFileSync(this.#path, 'utf8'));
    } catch {
      return undefined;
    }
  }

  write(note: T): void {
    try {
      if (this.#fd === undefined) mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 });
      this.#fd ??= openSync(this.#path, constants.O_WRONLY | constants.O_CREAT, 0o600);
      writeSync(this.#fd, JSON.stringify(note).padEnd(NOTE_BYTES), 0);
    } catch {
      // A fleet's node may have no disk to write to.
    }
  }

  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }
}
