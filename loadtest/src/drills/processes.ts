import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { TacetError } from '@tacet/shared/errors';

const START_TIMEOUT_MS = 90_000;
const KEPT_OUTPUT = 16 * 1024;

const children = new Set<ChildProcess>();
process.once('exit', () => {
  for (const child of children) child.kill('SIGKILL');
});

/** Loopback ports that are free now, below the range that outgoing connections draw from while a server is down. */
export async function freePorts(count: number): Promise<number[]> {
  const servers = [];
  while (servers.length < count) {
    const server = createServer().listen(20_000 + Math.floor(Math.random() * 12_000), '127.0.0.1');
    if (await once(server, 'listening').catch(() => false)) servers.push(server);
  }
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** The user's own settings must not point a throwaway server at real state. */
export function cleanEnvironment(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(TACET|OTEL)_/.test(name)));
}

/** Polls until `condition` holds, and says whether it did in time. A rejection counts as "not yet". */
export async function until(condition: () => unknown, timeoutMs: number): Promise<boolean> {
  for (const end = performance.now() + timeoutMs; performance.now() < end; await sleep(25)) {
    if (await (async () => condition())().catch(() => false)) return true;
  }
  return false;
}

/** A program that can be killed and started again with the same arguments. It ends with this process. */
export class Service {
  /** The end of what it has printed since it last started. */
  output = '';
  readonly #command: readonly [string, ...string[]];
  readonly #ready: (output: string) => unknown;
  #child: ChildProcess | undefined;

  constructor(command: readonly [string, ...string[]], ready: (output: string) => unknown) {
    this.#command = command;
    this.#ready = ready;
  }

  get running(): boolean {
    return this.#child !== undefined && children.has(this.#child);
  }

  async start(): Promise<void> {
    const [program, ...args] = this.#command;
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
    throw new TacetError('DRILL_SETUP', `${this.#command.join(' ')} did not start:\n${this.output}`);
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
