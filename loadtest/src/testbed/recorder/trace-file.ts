import { closeSync, fstatSync, mkdirSync, openSync, readSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { stringify } from 'csv-stringify/sync';
import type { Weight } from './weigh.ts';

const COLUMNS = ['workflow', 'label', 'time', 'direction', 'size', 'compressed', 'call', 'peer', 'client'] as const;
const HEADER = `${COLUMNS.join()}\n`;

type RecordedRow = Weight & Record<'workflow' | 'label' | 'direction' | 'call' | 'peer' | 'client', string>;

/** The recorder's CSV. Rows are added to an earlier recording, and are written at once, so that a kill loses none. */
export class TraceFile {
  readonly failed: Promise<never>;
  readonly #path: string;
  readonly #file: number;
  #fail: (error: TacetError) => void = () => {};

  constructor(path: string) {
    this.#path = path;
    this.failed = new Promise((_, reject) => {
      this.#fail = reject;
    });
    this.failed.catch(() => {});
    try {
      mkdirSync(dirname(path), { recursive: true });
      this.#file = openSync(path, 'a+', 0o600);
      this.#begin();
    } catch (error) {
      throw this.#fault(error);
    }
  }

  add(row: RecordedRow): void {
    const cells = COLUMNS.map((name) => (name === 'time' ? new Date(row.at).toISOString() : row[name]));
    try {
      // A label such as `=1+1` must stay text in a spreadsheet.
      writeFileSync(this.#file, stringify([cells], { escape_formulas: true }));
    } catch (error) {
      this.#fail(this.#fault(error));
    }
  }

  close(): void {
    closeSync(this.#file);
  }

  #begin(): void {
    const { size } = fstatSync(this.#file);
    const read = (length: number, position: number): string => {
      const bytes = Buffer.alloc(length);
      return new TextDecoder().decode(bytes.subarray(0, readSync(this.#file, bytes, 0, length, position)));
    };
    if (size === 0) writeFileSync(this.#file, HEADER);
    else if (read(HEADER.length + 8, 0).split(/\r?\n/)[0] !== HEADER.trim()) {
      this.close();
      throw new Error('it holds something other than a recording. Choose another file');
    } else if (read(1, size - 1) !== '\n') writeFileSync(this.#file, '\n');
  }

  #fault(error: unknown): TacetError {
    return new TacetError('CONFIG_ERROR', `Cannot write to ${this.#path}: ${messageOf(error)}.`);
  }
}
