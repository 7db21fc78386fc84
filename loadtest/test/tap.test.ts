import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { startTap, type TapOptions, transitMs } from '../src/tap/index.ts';

async function tappedEcho(options: Partial<TapOptions> = {}) {
  const echo = createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket)).listen(0, '127.0.0.1');
  await once(echo, 'listening');
  const tap = await startTap({ target: `http://127.0.0.1:${(echo.address() as AddressInfo).port}/ohttp`, ...options });
  onTestFinished(async () => {
    await tap.close();
    echo.close();
  });
  const exchange = (bytes: Buffer) => buffer(connect(Number(new URL(tap.url).port), '127.0.0.1').end(bytes));
  return { tap, echo, exchange };
}

test('bytes pass unchanged and in order despite losses, and only their sizes are kept', async () => {
  const { tap, exchange } = await tappedEcho({ delayMs: 2, loss: 0.0005 });
  const sent = [randomBytes(6_000_000), randomBytes(10)];
  for (const bytes of sent) expect((await exchange(bytes)).equals(bytes)).toBe(true);

  expect(new URL(tap.url).pathname).toBe('/ohttp');
  expect(Object.keys(tap.events[0]!)).toEqual(['at', 'connection', 'direction', 'size']);
  for (const [connection, bytes] of sent.entries()) {
    for (const direction of ['up', 'down']) {
      const seen = tap.events.filter((event) => event.connection === connection && event.direction === direction);
      expect(seen.reduce((sum, event) => sum + event.size, 0)).toBe(bytes.length);
    }
  }
});

test('a new connection costs two round trips before its first answer', async () => {
  const { tap, exchange } = await tappedEcho({ delayMs: 25 });
  const start = performance.now();
  await exchange(Buffer.from('x'));
  expect(performance.now() - start).toBeGreaterThan(95);
  expect(tap.events.map((event) => event.direction)).toEqual(['up', 'down']);
});

test('a target that is down closes the connection', async () => {
  const { echo, exchange } = await tappedEcho();
  await once(echo.close(), 'close');
  expect(await exchange(Buffer.from('x')).catch(() => '')).toHaveLength(0);
});

test('a lost segment costs a retransmission timeout', () => {
  const draws = [0.9, 0, 0.9];
  expect(transitMs(2000, { delayMs: 20, loss: 0.1, random: () => draws.shift()! })).toBe(20 + 240);
});
