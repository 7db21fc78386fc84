import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';

/** A TCP load balancer on loopback: each connection goes to the next port that accepts it. Returns its `close`. */
export async function startBalancer(port: number, backends: readonly number[]): Promise<() => void> {
  const sockets = new Set<Socket>();
  const track = (socket: Socket): Socket => {
    sockets.add(socket);
    return socket.on('error', () => {}).on('close', () => sockets.delete(socket));
  };
  let turn = 0;

  async function pass(near: Socket): Promise<void> {
    const first = turn++ % backends.length;
    for (const backend of [...backends.slice(first), ...backends.slice(0, first)]) {
      const far = track(connect({ host: '127.0.0.1', port: backend, noDelay: true }));
      if (!(await once(far, 'connect').catch(() => false))) continue;
      if (near.destroyed) return void far.destroy();
      near.on('close', () => far.destroy()).pipe(far);
      far.on('error', () => near.destroy()).pipe(near);
      return;
    }
    near.destroy();
  }

  const server = createServer({ noDelay: true }, (near) => void pass(track(near)));
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
}
