// A TCP load balancer on loopback. On the drill's own thread, every call's bytes would wait for the heavy caller's work.
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { serveThread } from '../rig/threads.ts';

export interface Balancer {
  /** Gives each connection on `port` to the next of `backends` that accepts it. */
  listen(port: number, backends: readonly number[]): Promise<void>;
}

async function pass(near: Socket, backends: readonly number[]): Promise<void> {
  near.on('error', () => {});
  for (const port of backends) {
    const far = connect({ host: '127.0.0.1', port, noDelay: true }).on('error', () => {});
    if (!(await once(far, 'connect').catch(() => false))) continue;
    if (near.destroyed) return void far.destroy();
    near.on('close', () => far.destroy()).pipe(far);
    far.on('error', () => near.destroy()).pipe(near);
    return;
  }
  near.destroy();
}

serveThread<Balancer>({
  async listen(port, backends): Promise<void> {
    let turn = 0;
    const server = createServer({ noDelay: true }, (near) => {
      const first = turn++ % backends.length;
      void pass(near, [...backends.slice(first), ...backends.slice(0, first)]);
    });
    await once(server.listen(port, '127.0.0.1'), 'listening');
  },
});
