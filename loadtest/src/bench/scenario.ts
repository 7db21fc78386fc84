import { TacetError } from '@tacet/shared/errors';
import type { Rig } from '../rig/index.ts';
import type { CommandLine } from '../rig/processes.ts';
import type { Row } from './rows.ts';

export interface BenchOptions {
  /** How to run `tacet`. */
  readonly tacet: CommandLine;
  /** Shorter and smaller: it shows that all works, and its figures are rough. */
  readonly quick?: boolean | undefined;
  /** The names of the scenarios to run. All by default. */
  readonly only?: readonly string[] | undefined;
  readonly soakMinutes?: number | undefined;
  /** How many records the audit is measured with. */
  readonly records?: number | undefined;
  /** An outside RFC 9458 gateway on this machine, and where its key list is if not at its URL. */
  readonly peer?: { readonly url: string; readonly pid: number; readonly keysUrl?: string | undefined } | undefined;
  readonly onProgress?: (scenario: string) => void;
}

export interface Bench extends BenchOptions {
  readonly rig: Rig;
  /** How long to load a server before measuring it, and then while measuring. */
  readonly warmSeconds: number;
  readonly seconds: number;
}

export type Scenario = (bench: Bench) => Promise<Row[]>;

export const benchError = (message: string): TacetError => new TacetError('BENCH_FAILED', message);

/** A process that has ended uses no CPU or memory, and would meet every target. */
export function checkRunning({ ended }: Rig): void {
  if (ended) throw benchError(`${ended.command.join(' ')} ended during the measurement:\n${ended.output}`);
}
