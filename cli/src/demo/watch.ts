/** What the demos of a lane share: making calls, and watching the wire meanwhile. */
import { connect as connectTcp, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Part } from '@a2a-js/sdk';
import { tapClock } from '@tacet/loadtest/tap';
import { listen } from '@tacet/runtime/net';
import type { Stretch } from './views.ts';

/** Shorter than the default, to keep the demo short. */
export const TICK_MS = 100;
const PHASE_MS = 16 * TICK_MS;

export const textOf = (parts: readonly Part[] = []): string =>
  parts.map(({ content }) => (content?.$case === 'text' ? content.value : '')).join('');

/** Starts on a slot's edge, and lasts a fixed time unless the work takes longer. */
export async function phase(name: string, work: () => Promise<void>): Promise<Stretch> {
  const from = Math.ceil(tapClock() / TICK_MS) * TICK_MS;
  await sleep(Math.max(0, from - tapClock()));
  await work();
  const to = Math.max(from + PHASE_MS, Math.ceil(tapClock() / TICK_MS) * TICK_MS);
  await sleep(Math.max(0, to - tapClock()));
  return { name, from, to };
}

interface Wiretap {
  readonly url: string;
  /** The bytes that have come on each connection. */
  streams(): Buffer[];
  close(): void;
}

/** A loopback forwarder that keeps the bytes which the server behind it receives. `target` is asked per connection. */
export async function startWiretap(target: () => string): Promise<Wiretap> {
  const connections: Buffer[][] = [];
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connectTcp({ host: '127.0.0.1', port: Number(new URL(target()).port), noDelay: true });
    pipeline(client, upstream, client, () => {});
    const reads: Buffer[] = [];
    connections.push(reads);
    client.on('data', (bytes) => reads.push(bytes));
  });
  const { url } = await listen(server, { host: '127.0.0.1', port: 0 });
  return { url, streams: () => connections.map((reads) => Buffer.concat(reads)), close: () => server.close() };
}
