import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import {
  ClientCall,
  decodeFrame,
  decodeReplyFrame,
  encodeFrame,
  encodeReplyFrame,
  GatewayCall,
  OPERATIONS,
  REPLY_WINDOW,
} from '../src/call/index.ts';
import { Reassembler } from '../src/call/streams.ts';
import { TacetError } from '../src/errors/index.ts';
import { Pacer } from '../src/pacing/index.ts';
import { bytesOf, SHAPE, START, seeded, World } from './support/world.ts';

const offsets = fc.integer({ min: 0, max: 2 ** 40 });
const bytes = (maxLength: number) => fc.uint8Array({ maxLength });
const cover = (seed: number, options = {}) =>
  new Pacer({ now: START, shapeAt: () => SHAPE, schedule: seeded(seed), ...options });
const PACERS = {
  cover: () => cover(1),
  'interactive with runs': () => cover(1, { sleeps: true, runsAllowed: () => true }),
  'interactive in cells': () => cover(1, { sleeps: true }),
};
const jobs = fc.array(
  fc.record({
    at: fc.nat(3000),
    up: fc.integer({ min: 1, max: 12_000 }),
    down: fc.array(fc.record({ after: fc.nat(700), size: fc.nat(9000) }), { maxLength: 4 }),
    broken: fc.boolean(),
  }),
  { maxLength: 4 },
);
const networks = fc.record({
  seed: fc.nat(),
  loss: fc.double({ min: 0, max: 0.3, noNaN: true }),
  repeat: fc.double({ min: 0, max: 0.3, noNaN: true }),
  delayMs: fc.nat(200),
  jitterMs: fc.nat(900),
});

describe('frames', () => {
  it('a frame decodes to what was encoded', () => {
    const opening = fc.record({
      minute: fc.nat(),
      agent: fc.constantFrom('', 'a', 'billing-2'),
      operation: fc.constantFrom(...OPERATIONS),
      credential: bytes(400),
      length: fc.integer({ min: 1, max: 2 ** 40 }),
    });
    const frames = fc.record({
      callId: fc.uint8Array({ minLength: 16, maxLength: 16 }),
      poll: offsets,
      ack: offsets,
      gap: fc.option(fc.record({ offset: offsets, length: offsets }), { nil: undefined }),
      opening: fc.option(opening, { nil: undefined }),
      abort: fc.boolean(),
      offset: offsets,
      data: bytes(50),
    });
    fc.assert(fc.property(frames, (frame) => void expect(decodeFrame(encodeFrame(frame))).toEqual(frame)));
  });

  it('any bytes either decode or are refused with a code', () => {
    const shaped = fc.tuple(fc.nat(15), bytes(80)).map(([first, rest]) => Uint8Array.of(first, ...rest));
    fc.assert(
      fc.property(shaped, fc.constantFrom(decodeFrame, decodeReplyFrame), (input, decode) => {
        try {
          expect(decode(input)).toBeDefined();
        } catch (error) {
          expect(error).toBeInstanceOf(TacetError);
        }
      }),
      { numRuns: 2000 },
    );
  });

  it('a long refusal is cut to its cell and keeps its code', () => {
    const encoded = encodeReplyFrame({ kind: 'error', offset: 0, code: 'TOO_LARGE', message: '☃'.repeat(999) }, 100);
    expect(encoded).toHaveLength(100);
    expect(decodeReplyFrame(encoded)).toMatchObject({ code: 'TOO_LARGE' });
  });
});

it('overlapping slices in any order give the bytes up to the first hole', () => {
  const whole = bytesOf(200, 1);
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(199), fc.nat(60)), { maxLength: 40 }), (slices) => {
      const reassembler = new Reassembler();
      const have = new Array(201).fill(false);
      for (const [offset, length] of slices) {
        const data = whole.subarray(offset, offset + length);
        expect(reassembler.accept(offset, data)).toBe(
          have.slice(offset, offset + data.length).filter((had) => !had).length,
        );
        have.fill(true, offset, offset + data.length);
      }
      expect(Buffer.concat(reassembler.take())).toEqual(whole.subarray(0, have.indexOf(false)));
      const missing = [...reassembler.holes(200)].flatMap(({ offset, length }) =>
        Array.from({ length }, (_, i) => offset + i),
      );
      expect(missing).toEqual(have.slice(0, 200).flatMap((had, index) => (had ? [] : [index])));
    }),
  );
});

describe.each(Object.entries(PACERS))('under %s', (_, pacer) => {
  it('both streams arrive intact and the agent is called once, whatever is lost, repeated, reordered or delayed', () => {
    fc.assert(
      fc.property(jobs, networks, (workload, network) => {
        const results = new World(pacer(), network).play(workload);
        for (const [index, result] of results.entries()) {
          expect(result.requests).toHaveLength(1);
          expect(result.requests[0]!.equals(result.sent)).toBe(true);
          expect(result.received.equals(result.written)).toBe(true);
          expect(result.error).toBe(workload[index]!.broken ? 'AGENT_BROKE' : undefined);
        }
      }),
      // A stuck call takes a second to show, so shrinking one would take many minutes.
      { numRuns: 150, endOnFailure: true },
    );
  });

  it('a reply longer than the window arrives whole over a lossy path', () => {
    const [result] = new World(pacer(), { loss: 0.1 }).play([
      { at: 0, up: 10, down: [{ after: 0, size: REPLY_WINDOW * 1.5 }] },
    ]);
    expect(result!.received.equals(result!.written)).toBe(true);
  });

  it('a dead path ends the call with an error', () => {
    const [result] = new World(pacer(), { loss: 1 }).play([{ at: 0, up: 10, down: [] }]);
    expect(result).toMatchObject({ error: 'OUTCOME_UNKNOWN', requests: [] });
  });
});

it.each([undefined, new TacetError('OVERLOADED', 'The relay answered 503.')])(
  'a call that gets only empty replies or refusals in the clear has an unknown outcome',
  (cause) => {
    const target = { id: bytesOf(16, 1), agent: 'a', operation: 'GetTask', credential: bytesOf(0, 0) } as const;
    const call = new ClientCall({ ...target, request: bytesOf(5, 1) });
    for (let now = START; !call.outcome; now += 1000) call.cell({ up: 900, down: 900 }, now).end(now, cause);
    expect(call.outcome.error?.code).toBe('OUTCOME_UNKNOWN');
  },
);

it('a call whose first reply is an error after some bytes fetches those bytes, and then ends', () => {
  const target = { id: bytesOf(16, 1), agent: 'a', operation: 'GetTask', credential: bytesOf(0, 0) } as const;
  const call = new ClientCall({ ...target, request: bytesOf(5, 1) });
  const first = call.cell({ up: 900, down: 900 }, START);
  first.deliver({ kind: 'error', offset: 7, code: 'AGENT_BROKE', message: '' }, START);
  first.end(START);
  const second = call.cell({ up: 900, down: 900 }, START);
  expect(second.frames[0]!.gap).toEqual({ offset: 0, length: 7 });
  second.deliver({ kind: 'data', received: 5, offset: 0, data: bytesOf(7, 2), end: false, more: false }, START);
  expect(call.outcome?.error?.code).toBe('AGENT_BROKE');
});

describe('the cover pacer', () => {
  it('gives two workloads of equal length the same schedule, whatever the network does', () => {
    fc.assert(
      fc.property(jobs, networks, fc.integer({ min: 1, max: 3 }), (workload, network, rate) => {
        const schedule = (world: World, work: typeof workload) => {
          world.play(work, { closeAt: 4000 });
          return world.sentAt;
        };
        const options = { rate, epochMs: 5000 };
        const idle = schedule(new World(cover(network.seed, options), {}), []);
        expect(idle.length).toBeGreaterThan((4000 / SHAPE.tickMs) * rate);
        expect(schedule(new World(cover(network.seed, options), network), workload)).toEqual(idle);
      }),
      { numRuns: 50 },
    );
  });

  it('fills nearly every reply cell of a download over a 400 ms round trip', () => {
    const world = new World(cover(1), { delayMs: 200 });
    const [result] = world.play([{ at: 0, up: 10, down: [{ after: 0, size: 500_000 }] }]);
    expect(world.replySizes.length).toBeLessThan(1.03 * (result!.received.length / (SHAPE.down - 68)));
  });

  it.each([12, 255])('gives a download half the slots beside %i mailboxes, and lets none of them expire', (count) => {
    const tickMs = 175;
    const pacer = cover(1, { shapeAt: () => ({ ...SHAPE, tickMs }) });
    const mailboxes = Array.from({ length: count }, () => ({ at: 0, up: 10, down: [{ after: 9e6, size: 1 }] }));
    const download = { at: 150_000, up: 10, down: [{ after: 0, size: 9e6 }] };
    const heard = new Map<number, number[]>();
    const fire = pacer.fire.bind(pacer);
    pacer.fire = (now) =>
      fire(now).map((emission) => {
        const id = emission.flight?.frames[0]?.callId[0] ?? -1;
        heard.set(id, [...(heard.get(id) ?? []), now]);
        return emission;
      });
    const work = [download, ...mailboxes.map((job) => ({ ...job, expect: 'mailbox' as const }))];
    new World(pacer, {}).play(work, { closeAt: 359_000 });
    expect(heard.get(0)!.length).toBeGreaterThan((0.49 * 210_000) / tickMs);
    for (let id = 1; id <= count; id++) {
      const times = [...heard.get(id)!, START + 360_000];
      expect(Math.max(...times.slice(1).map((at, index) => at - times[index]!))).toBeLessThan(100_000);
    }
  });

  it('goes on, for the same lifetime, when the clock is set back', () => {
    const pacer = cover(1, { stayForMs: 60_000 });
    const start = START - 3_600_000;
    let now = start;
    expect(pacer.nextAt(now)).toBeLessThan(now + SHAPE.tickMs);
    for (; !pacer.stopped; pacer.fire(now)) now = pacer.nextAt(now)!;
    expect(Math.abs(now - start - 60_000)).toBeLessThan(3 * SHAPE.tickMs);
  });

  it('keeps a fixed lifetime when it is closed early', () => {
    const world = new World(cover(1, { epochMs: 1000, stayForMs: 2500 }), {});
    world.play([], { closeAt: 100 });
    expect(START + 3000 - world.sentAt.at(-1)!).toSatisfy((left) => left > 0 && left < 1.5 * SHAPE.tickMs);
  });

  it('polls an idle mailbox about every two seconds', () => {
    const world = new World(cover(1, { epochMs: 22_000 }), {});
    world.play([{ at: 0, up: 10, down: [{ after: 99_000, size: 1 }], expect: 'mailbox' }], { closeAt: 1 });
    const polls = world.framesAt.filter((at) => at > START + 2000);
    const gaps = polls.slice(1).map((at, index) => at - polls[index]!);
    expect(gaps.length).toBeGreaterThan(5);
    expect(gaps.filter((gap) => gap < 2000 || gap > 2000 + 2 * SHAPE.tickMs)).toEqual([]);
  });
});

describe('the lane that sleeps', () => {
  const sleeping = (seed = 1) => cover(seed, { sleeps: true, epochMs: 60_000, runsAllowed: () => true });
  const small = (at: number, after = 0) => ({ at, up: 10, down: [{ after, size: 10 }] });
  const cellsOf = (work: Parameters<World['play']>[0], seed = 1) => {
    const world = new World(sleeping(seed), {});
    world.play(work, { closeAt: 900_000 });
    return world;
  };

  it('shows when the first call began and how many epochs followed, and nothing else', () => {
    fc.assert(
      fc.property(jobs, fc.nat(), (workload, seed) => {
        const busy = cellsOf([small(0), ...workload], seed);
        expect(busy.sentAt).toEqual(cellsOf([small(0)], seed).sentAt);
        expect(busy.runs).toEqual([]);
      }),
      { numRuns: 30 },
    );
  });

  it('sends nothing before a call, nor after the epoch in which the last one ended', () => {
    expect(cellsOf([]).sentAt).toEqual([]);
    const { sentAt } = cellsOf([small(5000, 70_000), small(500_000)]);
    const [first, second] = [sentAt.filter((at) => at < START + 500_000), sentAt.filter((at) => at >= START + 500_000)];
    expect([first[0], second[0]]).toEqual([5000, 500_000].map((at) => START + at + SHAPE.tickMs / 4));
    for (const leftMs of [START + 125_000 - first.at(-1)!, START + 560_000 - second.at(-1)!])
      expect(leftMs).toSatisfy((ms: number) => ms > 0 && ms < 1.5 * SHAPE.tickMs);
  });

  it('stays awake while a mailbox is open', () => {
    const { sentAt } = cellsOf([{ ...small(0, 200_000), expect: 'mailbox' }]);
    expect(Math.round((sentAt.at(-1)! - START) / 1000)).toBe(240);
  });

  it('moves a large transfer in runs that carry nothing else, and moves no cell for them', () => {
    const down = [5000, 300_000, 5000, 5000].map((size) => ({ after: 3000, size }));
    const { runs, sentAt } = cellsOf([{ at: 0, up: 200_000, down }]);
    expect(sentAt).toEqual(cellsOf([small(0)]).sentAt);
    expect(runs.map(({ at, frames }) => [Math.floor((at - START) / 1000), frames[0]!.poll > 0])).toEqual([
      [0, false],
      [6, true],
    ]);
    expect(runs[1]!.frames[0]!.gap).toSatisfy(({ offset, length }: any) => offset + length === 305_000);
  });

  it('delivers large transfers whole over a bad network', () => {
    const size = fc.integer({ min: 60_000, max: 300_000 });
    fc.assert(
      fc.property(size, size, networks, (up, down, network) => {
        const [result] = new World(sleeping(), network).play([{ at: 0, up, down: [{ after: 100, size: down }] }]);
        expect(result!.error).toBeUndefined();
        expect(result!.requests.map((request) => request.equals(result!.sent))).toEqual([true]);
        expect(result!.received.equals(result!.written)).toBe(true);
      }),
      { numRuns: 30 },
    );
  });
});

describe("the gateway's end", () => {
  const opened = () => {
    const call = new ClientCall({
      id: bytesOf(16, 1),
      agent: 'a',
      operation: 'GetTask',
      credential: bytesOf(0, 0),
      request: bytesOf(5, 1),
    });
    const gateway = new GatewayCall(5);
    const frame = call.cell({ up: 900, down: 900 }, START).frames[0]!;
    gateway.receive(frame);
    return { gateway, frame };
  };

  it('lets each poll fetch once, in any order', () => {
    fc.assert(
      fc.property(fc.array(fc.nat(200)), (polls) => {
        const { gateway } = opened();
        expect(polls.filter((poll) => gateway.acceptPoll(poll))).toEqual([...new Set(polls)].filter(Boolean));
      }),
    );
  });

  it('sends no more than the window until the caller has read', () => {
    const { gateway, frame } = opened();
    gateway.write(new Uint8Array(2 * REPLY_WINDOW));
    expect(gateway.fetch(3 * REPLY_WINDOW)).toMatchObject({ data: { length: REPLY_WINDOW } });
    expect(gateway.canFetch(1)).toBe(false);
    gateway.receive({ ...frame, ack: 100 });
    expect(gateway.fetch(REPLY_WINDOW)).toMatchObject({ offset: REPLY_WINDOW, data: { length: 100 } });
  });

  it('frees a request that is not whole as soon as its call is broken', () => {
    const gateway = new GatewayCall(9999);
    gateway.receive(opened().frame);
    expect(gateway.held).toBeGreaterThan(0);
    gateway.end(new TacetError('OVERLOADED', ''));
    expect(gateway.held).toBe(0);
  });

  it('refuses a slice past the declared length', () => {
    const { gateway, frame } = opened();
    expect(() => gateway.receive({ ...frame, offset: 2 ** 50 })).toThrow(/past the length/);
  });
});

it('a change to the table of A2A methods moves no operation’s code on the wire', () => {
  expect(OPERATIONS.slice(0, 19).join(' ')).toBe(
    'SendMessage SendStreamingMessage GetTask ListTasks CancelTask SubscribeToTask CreateTaskPushNotificationConfig ' +
      'GetTaskPushNotificationConfig ListTaskPushNotificationConfigs DeleteTaskPushNotificationConfig ' +
      'GetExtendedAgentCard GetAgentCard ListAgents IssueTokens GetChannelOffer ReadMailbox AckMailbox Probe ChangeVoucher',
  );
});

it('a call whose runs are all refused sends less and less in them', () => {
  const target = {
    id: new Uint8Array(16),
    agent: 'a',
    operation: 'SendMessage',
    credential: new Uint8Array(),
  } as const;
  const call = new ClientCall({ ...target, request: new Uint8Array(1_500_000), bulk: true });
  // Or its progress would be told at the lane's speed until its first run.
  expect(call.transfer.inRun).toBe(true);
  const admitted = { kind: 'data', received: 0, offset: 0, data: new Uint8Array(), end: false, more: false } as const;
  call.cell({ up: 900, down: 900 }, START).deliver(admitted, START);
  const chunks: number[] = [];
  for (let now = START; now < START + 60_000; now += 250) {
    if (!call.wantsRun(now)) continue;
    const run = call.run(now);
    chunks.push(run.frames.length);
    run.end(now, new TacetError('RELAY_REFUSED', ''));
  }
  expect(chunks.slice(1)).toEqual([256, 128, 64, 32, ...Array(7).fill(16)]);
});
