import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { listen } from '@tacet/runtime/net';

export interface Wiretap {
  readonly url: string;
  /** Every read from a client's socket. */
  readonly reads: readonly Buffer[];
  close(): void;
}

/** A loopback forwarder that keeps the bytes which the server behind it receives. `target` is asked per connection. */
export async function startWiretap(target: () => string): Promise<Wiretap> {
  const reads: Buffer[] = [];
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: '127.0.0.1', port: Number(new URL(target()).port), noDelay: true });
    pipeline(client, upstream, client, () => {});
    client.on('data', (bytes) => reads.push(bytes));
  });
  const { url } = await listen(server, { host: '127.0.0.1', port: 0 });
  return { url, reads, close: () => server.close() };
}
