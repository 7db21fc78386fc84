/**
 * Throwaway servers on loopback, for the demos, the benchmark, the drills and the testbed.
 * Whatever a rig starts ends when it closes or when this process exits, and sees none of the user's settings or state.
 */
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { ErrorCode } from '@tacet/shared/errors';
import { type CommandLine, Program } from './processes.ts';
import { type Methods, startThread, type Thread } from './threads.ts';

export { listenOnLoopback } from './loopback.ts';

/** Things to stop, in the reverse of the order in which they started. */
export class Cleanup {
  readonly #steps: (() => unknown)[] = [];

  defer(step: () => unknown): void {
    this.#steps.unshift(step);
  }

  own<T extends { close(): unknown }>(part: T): T {
    this.defer(() => part.close());
    return part;
  }

  /** A step that fails does not keep the others from running, nor hide the fault that ended the run. */
  async stop(): Promise<void> {
    for (const step of this.#steps.splice(0)) await Promise.allSettled([(async () => step())()]);
  }
}

/** The folder, processes, threads and servers of one run. */
export class Rig extends Cleanup {
  readonly dir: string;
  readonly #services: Program[] = [];
  #closed = false;
  readonly #removeDir = (): void => rmSync(this.dir, { recursive: true, force: true, maxRetries: 3 });

  constructor(name: string) {
    super();
    this.dir = mkdtempSync(join(tmpdir(), `tacet-${name}-`));
    process.once('exit', this.#removeDir);
  }

  /** What was still starting when a failure closed the rig would otherwise keep this process alive. */
  override defer(step: () => unknown): void {
    super.defer(step);
    if (this.#closed) void this.stop();
  }

  /** Writes a private file, as JSON unless it is text, and returns its path. */
  file(name: string, content: string | object): string {
    const path = join(this.dir, name);
    writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content), { mode: 0o600 });
    return path;
  }

  /** Starts a process and waits until `ready` holds. A rejection counts as "not yet". */
  async start(command: CommandLine, ready: (output: string) => unknown): Promise<Program> {
    const service = new Program(command, ready);
    this.#services.push(service);
    this.defer(() => service.stop());
    await service.start();
    return service;
  }

  /** Starts a worker that calls `serveThread`. Its failures keep their own codes unless `code` is given. */
  thread<T extends Methods<T>>(entry: URL, code?: ErrorCode): Thread<T> {
    return this.own(startThread<T>(entry, code));
  }

  /** The first of its processes that is not running. */
  get ended(): Program | undefined {
    return this.#services.find(({ running }) => !running);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.stop();
    process.off('exit', this.#removeDir);
    this.#removeDir();
  }
}
