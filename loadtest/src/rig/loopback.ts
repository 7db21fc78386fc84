import { once } from 'node:events';
import type { Server } from 'node:http';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/** Loopback ports that are free now, below the range that outgoing connections use while a server is down. */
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

/** Listens on a free loopback port and resolves to `host:port`. Connections stay open for an hour, longer than any run needs. */
export async function listenOnLoopback(server: Server): Promise<string> {
  server.keepAliveTimeout = 3_600_000;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Rejects unless something listens on this loopback port. */
export async function accepts(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  await once(socket, 'connect');
  socket.destroy();
  return true;
}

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
