import { Limits, MediaType } from '@tacet/shared/http';
import { decodeTrunkCell, decodeTrunkReply, encodeTrunkCell, encodeTrunkReply, TRUNK_DRAIN } from '@tacet/shared/trunk';
import fc from 'fast-check';
import { expect, it, onTestFinished, vi } from 'vitest';
import type { RelayOptions } from '../src/index.ts';
import { echoCell, mockTrunkGateway, outcome, post, relayFor, until } from './support.ts';

async function trunked(onCell = echoCell, options: RelayOptions = {}) {
  const gateway = await mockTrunkGateway(onCell);
  const relay = await relayFor({ gateway: { url: gateway.url, secret: 'open-sesame' }, trunkSockets: 2, ...options });
  await until(() => expect(gateway.sockets.size).toBe(2));
  // The relay answers a ping only on a socket that it knows to be open.
  await Promise.all([...gateway.sockets].map((ws) => new Promise((resolve) => ws.once('pong', resolve).ping())));
  return { gateway, ohttp: relay.ohttp };
}

it('trunk messages round-trip, and short ones are refused', () => {
  const ids = fc.integer({ min: 0, max: 2 ** 32 - 1 });
  fc.assert(
    fc.property(ids, fc.integer({ min: 0, max: 65535 }), fc.uint8Array(), (id, status, array) => {
      const bytes = Buffer.from(array);
      expect(decodeTrunkCell(encodeTrunkCell(id, bytes))).toEqual({ id, bytes });
      expect(decodeTrunkReply(encodeTrunkReply(id, status, bytes))).toEqual({ id, status, bytes });
    }),
  );
  expect(Buffer.from(encodeTrunkReply(258, 200, Uint8Array.of(255))).toString('hex')).toBe('0000010200c8ff');
  expect(() => decodeTrunkCell(new Uint8Array(3))).toThrow('too short');
  expect(() => decodeTrunkReply(new Uint8Array(5))).toThrow('too short');
});

it('each reply finds its own cell, in whatever order it comes', async () => {
  const held: (() => void)[] = [];
  const { gateway, ohttp } = await trunked((cell, ws) => held.unshift(() => echoCell(cell, ws)));
  const texts = Array.from({ length: 30 }, (_, n) => `cell ${n}`);
  const replies = Promise.all(texts.map(async (text) => (await post(ohttp, text)).text()));
  await until(() => expect(held).toHaveLength(30));
  for (const reply of held) reply();
  expect(await replies).toEqual(texts);
  expect(gateway.upgrades[0]!.headers.authorization).toBe('Bearer open-sesame');
});

it('sockets take turns, and anything larger than a cell is posted', async () => {
  const { gateway, ohttp } = await trunked();
  for (let n = 0; n < 4; n++) await outcome(post(ohttp, Buffer.alloc(Limits.cellBytes)));
  await outcome(post(ohttp, Buffer.alloc(Limits.cellBytes + 1)));
  expect([...gateway.sockets].map((ws) => gateway.cells.filter((cell) => cell.ws === ws).length)).toEqual([2, 2]);
  expect(gateway.seen.map(({ headers }) => headers.authorization)).toEqual(['Bearer open-sesame']);
});

it('a node that hangs takes no more cells than it has', async () => {
  const { gateway, ohttp } = await trunked((cell, ws) => ws === gateway.cells[0]!.ws || echoCell(cell, ws), {
    maxInFlight: 2,
  });
  post(ohttp).catch(() => {});
  await until(() => expect(gateway.cells).toHaveLength(1));
  for (let n = 0; n < 6; n++) expect(await outcome(post(ohttp))).toBe('200');
});

it("a gateway's problem passes, and a status that it may not send does not", async () => {
  const { ohttp } = await trunked(({ id, bytes }, ws) =>
    ws.send(encodeTrunkReply(id, Number(bytes.toString()), bytes)),
  );
  const problem = await post(ohttp, '422');
  expect([problem.headers.get('content-type'), await outcome(problem)]).toEqual([MediaType.problem, '422']);
  for (const status of ['0', '101', '302', '65535'])
    expect(await outcome(post(ohttp, status))).toBe('502 http_protocol_error');
});

it.each(['dies', 'sends garbage'])('a cell whose trunk %s gets a 502 and is never resent', async (how) => {
  const { gateway, ohttp } = await trunked((cell, ws) => {
    if (cell.bytes.toString() !== 'doomed') echoCell(cell, ws);
    else if (how === 'dies') ws.terminate();
    else ws.send(Uint8Array.of(1));
  });
  expect(await outcome(post(ohttp, 'doomed'))).toBe('502 connection_terminated');
  await until(() => expect(gateway.upgrades).toHaveLength(3));
  expect(await outcome(post(ohttp, 'next'))).toBe('200');
  expect([gateway.cells.map(({ text }) => text), gateway.seen]).toEqual([['doomed', 'next'], []]);
});

it('a draining socket takes nothing new, and closes once it has answered', async () => {
  let answer = () => {};
  const { gateway, ohttp } = await trunked((cell, ws) => {
    if (cell.bytes.toString() !== 'held') return echoCell(cell, ws);
    answer = () => echoCell(cell, ws);
    ws.send(TRUNK_DRAIN);
  });
  const held = post(ohttp, 'held');
  await until(() => expect(gateway.sockets.size).toBe(3));
  for (let n = 0; n < 4; n++) await outcome(post(ohttp));
  const draining = gateway.cells[0]!.ws;
  expect(gateway.cells.filter(({ ws }) => ws === draining)).toHaveLength(1);
  answer();
  expect(await (await held).text()).toBe('held');
  await until(() => expect(gateway.sockets.has(draining)).toBe(false));
});

it('sockets are renewed within two minutes, and an unanswered cell times out', async () => {
  const { gateway, ohttp } = await trunked(() => {});
  const first = [...gateway.sockets];
  const unanswered = outcome(post(ohttp));
  await until(() => expect(gateway.cells).toHaveLength(1));
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 121_000);
  onTestFinished(() => clock.mockRestore());
  expect(await unanswered).toBe('504 http_response_timeout');
  await until(() => expect([...gateway.sockets].map((ws) => first.includes(ws))).toEqual([false, false]));
});

it('a problem body is as small as by POST', async () => {
  const { ohttp } = await trunked(({ id }, ws) =>
    ws.send(encodeTrunkReply(id, 400, Buffer.alloc(Limits.cellBytes + 1))),
  );
  expect(await outcome(post(ohttp))).toBe('502 http_response_body_size');
});

it('a gateway that never ends its replies loses a socket, and has its room back afterwards', async () => {
  const large = Buffer.alloc(45 * 2 ** 20);
  const gateway = await mockTrunkGateway(({ id }, ws) => ws.send(encodeTrunkReply(id, 200, large)));
  const { ohttp } = await relayFor({ gateway: gateway.url, trunkSockets: 3 });
  await until(() => expect(gateway.sockets.size).toBe(3));
  const first = [...gateway.sockets];
  for (const ws of first) ws.send(large, { fin: false });
  await until(() => expect(first.filter((ws) => gateway.sockets.has(ws)).length).toBeLessThan(3));
  for (const ws of first) ws.terminate();
  await until(async () => expect((await (await post(ohttp)).arrayBuffer()).byteLength).toBe(large.length));
});

it('cells past the limit are shed, not queued', async () => {
  const { gateway, ohttp } = await trunked(() => {}, { maxInFlight: 2 });
  for (let n = 0; n < 2; n++) post(ohttp).catch(() => {});
  await until(() => expect(gateway.cells).toHaveLength(2));
  expect(await outcome(post(ohttp))).toBe('503 connection_limit_reached');
});

it('trunk: false posts every cell', async () => {
  const gateway = await mockTrunkGateway();
  expect(await outcome(post((await relayFor({ gateway: gateway.url, trunk: false })).ohttp))).toBe('200');
  expect([gateway.seen.length, gateway.upgrades.length]).toEqual([1, 0]);
});
