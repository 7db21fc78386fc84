import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { workerArguments } from '@tacet/runtime/threads';
import { TacetError } from '@tacet/shared/errors';

export type CommandLine = readonly [program: string, ...args: string[]];

const START_TIMEOUT_MS = 90_000;
const KEPT_OUTPUT = 16 * 1024;

const children = new Set<ChildProcess>();
process.once('exit', () => {
  for (const child of children) child.kill('SIGKILL');
});

/** The user's own settings must not point a throwaway server at real state. */
function cleanEnvironment(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(TACET|OTEL)_/.test(name)));
}

/** The command that runs a `*.worker` file as a process. */
export function workerCommand(entry: URL, ...args: string[]): CommandLine {
  return [process.execPath, ...workerArguments(entry), fileURLToPath(entry), ...args];
}

/** Runs a command to its end, and returns what it printed. */
export async function outputOf([program, ...args]: CommandLine): Promise<string> {
  const { stdout } = await promisify(execFile)(program, args, { env: cleanEnvironment(), timeout: START_TIMEOUT_MS });
  return stdout.trim();
}

/** Polls until `condition` holds, and says whether it did in time. A rejection counts as "not yet". */
export async function until(condition: () => unknown, timeoutMs: number): Promise<boolean> {
  for (const end = performance.now() + timeoutMs; performance.now() < end; await sleep(25)) {
    if (await (async () => condition())().catch(() => false)) return true;
  }
  return false;
}

/** A program that can be killed and started again with the same arguments. It ends with this process. */
export class Program {
  /** The end of what it has printed since it last started. */
  output = '';
  readonly command: CommandLine;
  readonly #ready: (output: string) => unknown;
  #child: ChildProcess | undefined;

  constructor(command: CommandLine, ready: (output: string) => unknown) {
    this.command = command;
    this.#ready = ready;
  }

  get pid(): number {
    return this.#child?.pid as number;
  }

  get running(): boolean {
    return this.#child !== undefined && children.has(this.#child);
  }

  async start(): Promise<void> {
    const [program, ...args] = this.command;
    const child = spawn(program, args, { env: cleanEnvironment(), stdio: ['ignore', 'pipe', 'pipe'] });
    this.#child = child;
    this.output = '';
    children.add(child);
    const keep = (text: unknown): void => {
      this.output = (this.output + text).slice(-KEPT_OUTPUT);
    };
    child.stdout.on('data', keep);
    child.stderr.on('data', keep);
    child.on('error', keep).on('close', () => children.delete(child));
    const settled = await until(() => !this.running || this.#ready(this.output), START_TIMEOUT_MS);
    if (settled && this.running) return;
    await this.stop();
    throw new TacetError('DRILL_SETUP', `${this.command.join(' ')} did not start:\n${this.output}`);
  }

  signal(signal: NodeJS.Signals): void {
    this.#child?.kill(signal);
  }

  async stop(signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
    if (!this.#child || !this.running) return;
    const closed = once(this.#child, 'close');
    this.#child.kill(signal);
    await closed;
  }
}
