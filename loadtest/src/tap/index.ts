/**
 * A TCP forwarder on loopback that stands where an eavesdropper on the client's link would.
 * It keeps connections, directions, sizes and times, and never a byte of content.
 */
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/** The payload of a full TCP segment on an Ethernet path. */
const SEGMENT_BYTES = 1448;

/** Linux waits at least this long, beyond the round trip, before it sends a lost segment again. */
const MIN_RETRANSMIT_MS = 200;

interface PathOptions {
  /** Added each way, so half the round trip. */
  readonly delayMs: number;
  /** The chance that a segment is lost, from 0 up to but not including 1. */
  readonly loss: number;
  readonly random: () => number;
}

/** How long `size` bytes take to cross the path. TCP hides a loss from its users, who see only the wait. */
export function transitMs(size: number, { delayMs, loss, random }: PathOptions): number {
  if (loss === 0) return delayMs;
  let worst = 0;
  for (let sent = 0; sent < size; sent += SEGMENT_BYTES) {
    let losses = 0;
    while (random() < loss) losses++;
    worst = Math.max(worst, losses);
  }
  return delayMs + worst * (2 * delayMs + MIN_RETRANSMIT_MS);
}

export interface TapEvent {
  /** Milliseconds since 1970, with fractions, at the client's end of the path. */
  readonly at: number;
  /** Counts from 0, in the order in which connections were opened. */
  readonly connection: number;
  readonly direction: 'up' | 'down';
  readonly size: number;
}

export interface TapOptions extends Partial<PathOptions> {
  /** Where connections go. */
  readonly target: URL | string;
  /** Told the port from which the target sees each connection come. */
  readonly onConnection?: (port: number) => void;
}

export interface Tap {
  /** `target` with the tap's address in place of its own. */
  readonly url: string;
  /** Grows as traffic passes. */
  readonly events: TapEvent[];
  close(): Promise<void>;
}

/** A sender is paused while this much of its data is on the path. */
const WINDOW_BYTES = 4 * 1024 * 1024;

/** The clock of `TapEvent.at`, which all threads of a process share. */
export function tapClock(): number {
  return performance.timeOrigin + performance.now();
}

/**
 * @example
 * const tap = await startTap({ target: relay.url, delayMs: 20 });
 * await fetch(tap.url);
 * console.log(tap.events);
 */
export async function startTap(options: TapOptions): Promise<Tap> {
  const { target, delayMs = 0, loss = 0, random = Math.random, onConnection } = options;
  const url = new URL(target);
  const host = url.hostname.replace(/^\[|\]$/g, '');
  const port = Number(url.port || (url.protocol === 'https:' ? 443 : 80));
  const path = { delayMs, loss, random };
  const events: TapEvent[] = [];
  const sockets = new Set<Socket>();
  let connections = 0;

  const server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    const connection = connections++;
    const upstream = connect({ host, port, noDelay: true, allowHalfOpen: true });
    upstream.once('connect', () => onConnection?.(upstream.localPort as number));
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on('close', () => sockets.delete(socket));
    }
    const record = (direction: TapEvent['direction'], size: number): void => {
      events.push({ at: tapClock(), connection, direction, size });
    };
    // On a real path the first byte leaves only after TCP's handshake, a round trip later.
    carry(client, upstream, path, { notBefore: tapClock() + 3 * delayMs, onRead: (size) => record('up', size) });
    carry(upstream, client, path, { onWrite: (size) => record('down', size) });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  url.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;

  return {
    url: url.href,
    events,
    async close(): Promise<void> {
      const closed = new Promise((resolve) => server.close(resolve));
      for (const socket of sockets) socket.destroy();
      await closed;
    },
  };
}

interface CarryOptions {
  readonly notBefore?: number;
  readonly onRead?: (size: number) => void;
  readonly onWrite?: (size: number) => void;
}

/** Passes bytes, and then the end or the failure of `from`, to `to`: late, but in order. */
function carry(from: Socket, to: Socket, path: PathOptions, { notBefore = 0, onRead, onWrite }: CarryOptions): void {
  const queue: { due: number; arrive: () => void }[] = [];
  let inTransit = 0;
  let timer: NodeJS.Timeout | undefined;

  const throttle = (): void => {
    if (inTransit > WINDOW_BYTES || to.writableNeedDrain) from.pause();
    else from.resume();
  };
  const deliver = (): void => {
    timer = undefined;
    // Timers count whole milliseconds, so the nearest one has to do.
    while (queue[0] && queue[0].due <= tapClock() + 0.5) queue.shift()?.arrive();
    if (queue[0]) timer = setTimeout(deliver, Math.max(0, Math.round(queue[0].due - tapClock())));
    throttle();
  };
  const send = (size: number, arrive: () => void): void => {
    if (to.destroyed) return;
    queue.push({ due: Math.max(notBefore, tapClock() + transitMs(size, path)), arrive });
    if (timer) throttle();
    else deliver();
  };

  from.on('data', (bytes: Buffer) => {
    onRead?.(bytes.length);
    inTransit += bytes.length;
    send(bytes.length, () => {
      inTransit -= bytes.length;
      onWrite?.(bytes.length);
      to.write(bytes);
    });
  });
  from.on('end', () => send(0, () => to.end()));
  // An error is followed by `close`, which is all that the other end would learn of it.
  from.on('error', () => {});
  from.on('close', () => send(0, () => to.destroySoon()));
  to.on('drain', throttle);
  to.on('close', () => {
    clearTimeout(timer);
    queue.length = 0;
    from.resume();
  });
}
