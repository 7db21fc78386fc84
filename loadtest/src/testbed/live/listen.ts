import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';

/** Listens on a free loopback port and resolves to `host:port`. Connections stay open for as long as a workflow may last. */
export async function listenOnLoopback(server: Server): Promise<string> {
  server.keepAliveTimeout = 3_600_000;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}
