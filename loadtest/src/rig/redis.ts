import { Rig } from './index.ts';
import { freePorts } from './loopback.ts';
import { outputOf } from './processes.ts';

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
  const rig = new Rig('redis');
  const defaults = { port, 'cluster-port': busPort, bind: '127.0.0.1', dir: rig.dir, save: '', appendonly: 'yes' };
  const flags = Object.entries(defaults).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const command = ['redis-server', ...flags, '--appendfsync', 'always', ...settings] as const;
  const service = await rig
    .start(command, (output) => output.includes('Ready to accept connections'))
    .catch(async (error) => {
      await rig.close();
      throw error;
    });
  return {
    url: `redis://127.0.0.1:${port}`,
    port,
    command: (...args) => outputOf(['redis-cli', '-p', String(port), ...args.map(String)]),
    kill: () => service.stop(),
    async restart(): Promise<void> {
      await service.stop();
      await service.start();
    },
    close: () => rig.close(),
  };
}
