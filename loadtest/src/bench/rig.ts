import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { TacetError } from '@tacet/shared/errors';
import { until } from '../drills/processes.ts';

export type CommandLine = readonly [program: string, ...args: string[]];

const START_TIMEOUT_MS = 60_000;
const KEPT_OUTPUT = 8 * 1024;

/** The user's own settings must not point a throwaway server at real state. */
const cleanEnv = (): NodeJS.ProcessEnv =>
  Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(TACET|OTEL)_/.test(name)));

/** The processes, files and connections of one scenario. They end with it, or with this process. */
export class Rig {
  readonly dir = mkdtempSync(join(tmpdir(), 'tacet-bench-'));
  readonly #children = new Set<ChildProcess>();
  #ended: string | undefined;
  readonly #closers: (() => unknown)[] = [];
  readonly #abandon = (): void => {
    for (const child of this.#children) child.kill('SIGKILL');
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 3 });
  };

  constructor() {
    process.once('exit', this.#abandon);
  }

  /** Starts a server and waits until `ready` holds. A rejection counts as "not yet". */
  async start(
    [program, ...args]: CommandLine,
    ready: (output: string) => unknown,
  ): Promise<{ pid: number; output: string }> {
    const child = spawn(program, args, { env: cleanEnv(), stdio: ['ignore', 'pipe', 'pipe'] });
    this.#children.add(child);
    let output = '';
    const keep = (text: unknown): void => {
      output = (output + text).slice(-KEPT_OUTPUT);
    };
    child.stdout.on('data', keep);
    child.stderr.on('data', keep);
    child.on('error', keep).on('close', () => {
      this.#children.delete(child);
      this.#ended ??= `${[program, ...args].join(' ')} ended during the measurement:\n${output}`;
    });
    const settled = await until(() => !this.#children.has(child) || ready(output), START_TIMEOUT_MS);
    if (settled && child.pid && this.#children.has(child)) return { pid: child.pid, output };
    throw benchError(`${[program, ...args].join(' ')} did not start:\n${output}`);
  }

  /** A process that has ended uses no CPU or memory, and would meet every target. */
  checkRunning(): void {
    if (this.#ended) throw benchError(this.#ended);
  }

  /** Runs a command to its end, and returns what it printed. */
  async run([program, ...args]: CommandLine): Promise<string> {
    const { stdout } = await promisify(execFile)(program, args, { env: cleanEnv(), timeout: START_TIMEOUT_MS });
    return stdout.trim();
  }

  /** Closers run last first. */
  onClose(close: () => unknown): void {
    this.#closers.unshift(close);
  }

  async close(): Promise<void> {
    for (const close of this.#closers) await Promise.allSettled([close()]);
    const exits = [...this.#children].map((child) => once(child, 'close'));
    for (const child of this.#children) child.kill('SIGKILL');
    await Promise.all(exits);
    process.off('exit', this.#abandon);
    this.#abandon();
  }
}

export const benchError = (message: string): TacetError => new TacetError('BENCH_FAILED', message);
