import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { freePorts, Service } from './processes.ts';

export interface RedisServer {
  readonly url: string;
  readonly port: number;
  /** Runs a command through `redis-cli`. */
  command(...args: (string | number)[]): Promise<string>;
  /** `kill -9`. */
  kill(): Promise<void>;
  /** Kills it if need be, and starts it on the same port and data. */
  restart(): Promise<void>;
  close(): Promise<void>;
}

/** Starts the installed `redis-server` on loopback, syncing every write. `settings` are further flags for it. */
export async function startRedis(settings: readonly string[] = []): Promise<RedisServer> {
  const [port = 0, busPort = 0] = await freePorts(2);
  const dir = await mkdtemp(join(tmpdir(), 'tacet-redis-'));
  const defaults = { port, 'cluster-port': busPort, bind: '127.0.0.1', dir, save: '', appendonly: 'yes' };
  const flags = Object.entries(defaults).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const service = new Service(['redis-server', ...flags, '--appendfsync', 'always', ...settings], (output) =>
    output.includes('Ready to accept connections'),
  );
  const close = async (): Promise<void> => {
    await service.stop();
    await rm(dir, { recursive: true, force: true });
  };
  await service.start().catch(async (error) => {
    await close();
    throw error;
  });
  return {
    url: `redis://127.0.0.1:${port}`,
    port,
    async command(...args): Promise<string> {
      return (await promisify(execFile)('redis-cli', ['-p', port, ...args].map(String))).stdout.trim();
    },
    kill: () => service.stop(),
    async restart(): Promise<void> {
      await service.stop();
      await service.start();
    },
    close,
  };
}
