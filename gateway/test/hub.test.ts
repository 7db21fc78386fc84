import { generateKeyPairSync, sign } from 'node:crypto';
import { CellEngine, emptyStats, FrameReceiver, FrameSender } from '@tacet/gateway/edge';
import { GatewayLink, route } from '@tacet/gateway/hub';
import { decodeCell, encodeCell, NO_BYTES } from '@tacet/shared/call';
import { DEFAULT_CELL, signDirectory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { DEFAULT_HUB_CELL, decodeHubReply, encodeHubRequest } from '@tacet/shared/hub';
import { ClientKey, encodeKeyConfig, GatewayKey, generateSecretKey } from '@tacet/shared/ohttp';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { seededRandom } from '../../loadtest/src/testbed/random.ts';
import { VirtualClock } from '../../loadtest/src/testbed/simulate/clock.ts';
import { LinkSchedule } from '../src/hub/schedule.ts';

const { tickMs } = DEFAULT_CELL;
const shape = { cell: DEFAULT_HUB_CELL, holdMs: tickMs + 35 };
const schedule = { rate: 8, maxRate: 512, epochMs: 60_000 };

function identity() {
  const { privateKey, publicKey } = generateKeyPairSync('ed25519');
  const directory = (generation = 1, cell = DEFAULT_CELL) => {
    const keyConfig = Buffer.from(encodeKeyConfig(new GatewayKey(1, generateSecretKey()).config)).toString('base64url');
    const periods = [{ start: 0, end: 3_600_000, generation, keyConfig, cell, tokenKeys: [] }];
    const fields = { version: 1, minProfile: 'cover', tokens: 'off', overlapMs: 0, periods } as const;
    return Buffer.from(signDirectory(fields, (text) => sign(null, text, privateKey)));
  };
  return { gatewayKey: publicKey.export({ format: 'jwk' }).x, directory };
}
const [good, bad] = [identity(), identity()];
const directories = { good: good.directory(), bad: bad.directory() };

/** The hub's real engine, crossing and links in virtual time, before one sound gateway and one that does as it is told. */
function world(misbehave = (_clock, done) => done(new Uint8Array(DEFAULT_CELL.down)), served = () => directories.bad) {
  const clock = new VirtualClock(0);
  const seen = { relay: [], link: [], answers: [], fetches: 0 };
  const link = (gatewayKey, wire) =>
    new GatewayLink({
      gatewayKey,
      wire,
      schedule,
      shape: () => shape,
      clock,
      date: () => clock.now(),
      random: seededRandom(gatewayKey === good.gatewayKey ? 'good' : 'bad'),
      report: () => {},
    });
  const links = new Map([
    [
      good.gatewayKey,
      link(good.gatewayKey, {
        directory: (done) => clock.after(0, () => done(directories.good) ?? seen.fetches++),
        cell(cell, done) {
          seen.link.push([clock.now(), cell.length]);
          // The longest that a gateway holds a reply, and a round trip of 40 ms.
          clock.after(tickMs / 2 + 40, () => done(cell.subarray(0, 4)));
        },
      }),
    ],
    [
      bad.gatewayKey,
      link(bad.gatewayKey, {
        directory: (done) => clock.after(0, () => done(served())),
        cell: (_, done) => misbehave(clock, done),
      }),
    ],
  ]);
  const key = new GatewayKey(1, generateSecretKey());
  const client = new ClientKey(key.config);
  const sender = new FrameSender(
    (batch) => receiver.hear(batch),
    (action) => clock.after(0, action),
  );
  const receiver = new FrameReceiver(
    clock,
    (...asked) => route(links, ...asked),
    (batch) => sender.hear(batch),
  );
  const engine = new CellEngine({
    clock,
    random: seededRandom('engine'),
    minProfile: 'cover',
    holdMs: shape.holdMs,
    stats: emptyStats(),
    keyOf: () => ({ key, cell: shape.cell }),
    sheds: () => false,
    askHeld: (frame, answer) => sender.ask(frame, answer),
  });
  const send = (at, request?, onReply = (_reply) => {}) =>
    clock.at(at, () => {
      const frame = request ? encodeHubRequest(request) : NO_BYTES;
      const sealed = client.seal(encodeCell('up', frame, shape.cell.up - client.requestOverhead));
      engine.serve(sealed.bytes, ({ status, body }) => {
        seen.relay.push([clock.now(), status, body.length]);
        onReply(decodeHubReply(decodeCell('down', sealed.open(body))));
      });
    });
  const run = (untilMs) => {
    clock.at(untilMs, () => {
      for (const each of links.values()) each.close();
    });
    clock.run();
    return seen;
  };
  return { clock, seen, links, send, run };
}

const cellTo = ({ gatewayKey }, mark = 0) => ({
  kind: 'cell',
  gatewayKey,
  cell: new Uint8Array(DEFAULT_CELL.up).fill(mark),
});

test("a gateway that is slow, dead or hostile changes nothing that the relay sees, and delays no other's calls", () => {
  const play = (misbehave?, served?) => {
    const { send, run, seen, clock } = world(misbehave, served);
    for (let slot = 0; slot < 6; slot++) {
      const at = 10 + slot * tickMs;
      send(at, cellTo(good, slot), (reply) => seen.answers.push([clock.now(), reply?.kind, reply?.cell?.[0]]));
      send(at + 1, cellTo(bad));
      send(at + 2, { kind: 'directory', gatewayKey: bad.gatewayKey, offset: slot * 100 });
    }
    return run(7 * tickMs);
  };
  const usual = play();
  expect(usual.answers.map(([, kind, mark]) => [kind, mark])).toEqual([0, 1, 2, 3, 4, 5].map((n) => ['cell', n]));

  const reply = fc.oneof(
    fc.nat(16_384).map((length) => new Uint8Array(length)),
    fc.constantFrom('STALE_KEY', 'OVERLOADED').map((code) => new TacetError(code, 'x'.repeat(5000))),
    fc.constant(undefined),
  );
  const directory = fc.constantFrom(
    directories.bad,
    directories.bad,
    bad.directory(2),
    bad.directory(1, { up: 8192, down: 8192, tickMs: 5000 }),
    directories.good,
    Buffer.from('{}'),
    new TacetError('GATEWAY_UNREACHABLE', 'It is down.'),
  );
  const script = fc.array(fc.tuple(fc.nat(1000), reply), { minLength: 1, maxLength: 8 });
  fc.assert(
    fc.property(script, fc.array(directory, { minLength: 1, maxLength: 3 }), (steps, served) => {
      let [step, fetch] = [0, 0];
      const misbehave = (clock, done) => {
        const [delayMs, answer] = steps[step++ % steps.length];
        if (answer) clock.after(delayMs, () => done(answer));
      };
      expect(play(misbehave, () => served[fetch++ % served.length])).toEqual(usual);
    }),
    { numRuns: 20 },
  );
});

test('a link shows the same cells at the same times, and as many fetches, whether it is idle, used or flooded', () => {
  const play = (count) => {
    const { send, run } = world();
    const kinds = [];
    for (let index = 0; index < count; index++) {
      send(10 + (index * 500) / count, cellTo(good), (reply) => kinds.push(reply.code ?? reply.kind));
      send(11 + (index * 500) / count, { kind: 'directory', gatewayKey: good.gatewayKey, offset: 0 });
    }
    send(5, { ...cellTo(good), cell: new Uint8Array(700) });
    const { link, fetches } = run(800);
    return { trace: { link, fetches }, kinds: [...new Set(kinds)].sort() };
  };
  const [idle, used, flooded] = [play(0), play(3), play(100)];
  expect(idle.trace.link.length).toBeGreaterThan(30);
  expect([used.trace, flooded.trace]).toEqual([idle.trace, idle.trace]);
  expect([used.kinds, flooded.kinds]).toEqual([['cell'], ['OVERLOADED', 'cell']]);
});

test('cover ends at the hub: 500 idle clients cost a gateway under a tenth of their direct load', () => {
  const { send, run } = world();
  for (let client = 0; client < 500; client++) send((client * tickMs) / 500);
  const { link, relay } = run(tickMs);
  expect(relay).toHaveLength(500);
  expect(link.length).toBeLessThan(50);
  expect((shape.cell.up + shape.cell.down) / (DEFAULT_CELL.up + DEFAULT_CELL.down)).toBeLessThan(1.25);
});

test("a link's rate follows load only between epochs, within its limit, and falls by halves", () => {
  const link = new LinkSchedule({ rate: 8, maxRate: 64, epochMs: 2000 }, seededRandom('rate'), 0);
  const rates = [0, 1, 2, 3, 4, 5].map(() => new Set());
  while (link.at < 12_000) {
    const { at } = link;
    if (at < 1900) for (let cell = 0; cell < 100; cell++) link.count(at);
    link.advance(at, tickMs);
    rates[Math.floor(at / 2000)].add(link.rate);
  }
  expect(rates.map((each) => [...each])).toEqual([[8], [64], [32], [16], [8], [8]]);
});

test('replaced keys are served with the wait for earlier leases, and a directory that goes back is not served', () => {
  const served = [directories.bad, bad.directory(2), directories.bad];
  const { send, run, links } = world(
    () => {},
    () => served.shift() ?? directories.bad,
  );
  links.get(good.gatewayKey).close();
  const slices = [];
  for (const at of [1000, 13_000, 25_000])
    send(at, { kind: 'directory', gatewayKey: bad.gatewayKey, offset: 0 }, (slice) => slices.push(slice));
  run(25_500);
  expect(slices.map(({ waitMs }) => waitMs)).toEqual([undefined, 48_000, 36_000]);
  expect(slices.map(({ tag }) => tag === slices[1].tag)).toEqual([false, true, true]);
});
