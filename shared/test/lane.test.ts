import fc from 'fast-check';
import { expect, it } from 'vitest';
import { ClientCall, type Frame, GatewayCall, type Operation } from '../src/call/index.ts';
import { DRAW_GAP_TICKS, Pacer } from '../src/pacing/index.ts';
import { bytesOf, START, seeded } from './support/world.ts';

const SHAPE = { up: 1024, down: 1792, tickMs: 175 };

interface Job {
  at?: number;
  up?: number;
  /** Bytes that the agent writes at once, and after `agentMs`, when the reply ends. */
  first?: number;
  down?: number;
  agentMs?: number;
  operation?: Operation;
  urgent?: boolean;
}

/** Plays jobs over a lane without loss. Gives each one's frames, with their times, and how long it took. */
function play(
  jobs: Job[],
  {
    seed = 1,
    sleeps = false,
    forMs = 60_000,
    roundTripMs = 80,
    mayCall = (_: number) => true,
    drawsOnly = (_: number) => false,
  } = {},
) {
  const pacer = new Pacer({ now: START, shapeAt: () => SHAPE, schedule: seeded(seed), mayCall, drawsOnly, sleeps });
  pacer.wake(START);
  const plays = jobs.map(({ at = 0, up = 500, operation = 'SendMessage', urgent, ...job }, index) => ({
    ...job,
    at,
    call: new ClientCall({
      id: new Uint8Array(16).fill(index),
      agent: '',
      operation,
      urgent,
      credential: bytesOf(354, 0),
      request: new Uint8Array(up),
    }),
    served: new GatewayCall(up),
    endsAt: Infinity,
    frames: [] as (Frame & { at: number })[],
    tookMs: Infinity,
  }));
  const unopened = new Set(plays);
  const replies: { at: number; arrive: () => void }[] = [];
  const cells: number[] = [];
  for (let now = START; now < START + forMs; now = pacer.nextAt(now)!) {
    while (replies[0] && replies[0].at <= now) replies.shift()!.arrive();
    for (const each of unopened) if (START + each.at <= now && unopened.delete(each)) pacer.add(each.call);
    for (const { flight } of pacer.fire(now)) {
      cells.push(now);
      if (!flight) continue;
      const frame = flight.frames[0]!;
      const each = plays[frame.callId[0]!]!;
      const { served, call } = each;
      each.frames.push({ ...frame, at: now });
      served.receive(frame);
      if (served.takeRequest()) {
        served.write(new Uint8Array(each.first ?? 0));
        each.endsAt = now + (each.agentMs ?? 0);
      }
      if (each.endsAt <= now) {
        served.write(new Uint8Array(each.down ?? 0));
        served.end();
      }
      const [reply, at] = [served.fetch(SHAPE.down - 55), now + roundTripMs];
      const arrive = () => {
        flight.deliver(reply, at);
        flight.end(at);
        call.read();
        if (call.outcome) each.tookMs = Math.min(each.tookMs, at - START - each.at);
      };
      replies.push({ at, arrive });
    }
  }
  return { plays, cells };
}

const SILENT = { first: 300, agentMs: 9e9 };
const times = (frames: { at: number }[]) => frames.map(({ at }) => at);
const gapsOf = (instants: number[]) => instants.slice(1).map((at, index) => at - instants[index]!);

it('the polls of a call keep no phase against the clock, and one gap says nothing of the next', () => {
  const polls = times(play([SILENT], { forMs: 1_000_000 }).plays[0]!.frames);
  const gaps = gapsOf(polls).map((gap) => gap / SHAPE.tickMs - 1);
  expect(Math.max(...gaps.map(Math.abs))).toBeLessThanOrEqual(0.5);
  const mean = (values: number[]) => values.reduce((sum, value) => sum + value) / values.length;
  expect(Math.abs(mean(gaps))).toBeLessThan(0.02);
  // With one cell in each slot of the clock, this correlation is -0.5.
  expect(Math.abs(12 * mean(gaps.slice(1).map((gap, index) => gap * gaps[index]!)))).toBeLessThan(0.05);
});

it("a stream's frames do not show the gateway the client's round trip", () => {
  const seen = (roundTripMs: number) =>
    play([{ first: 150_000, agentMs: 9e9 }], { roundTripMs }).plays[0]!.frames.map(({ at, ack }) => [at, ack]);
  expect(seen(120).at(-1)![1]).toBe(150_000);
  expect(seen(135)).toEqual(seen(120));
});

it.each([false, true])('a draw takes no cell from a call, and no call moves a draw (sleeps: %s)', (sleeps) => {
  const job = fc.record({ at: fc.nat(20_000), up: fc.integer({ min: 1, max: 9000 }), agentMs: fc.nat(30_000) });
  fc.assert(
    fc.property(fc.array(job, { minLength: 1, maxLength: 4 }), job, fc.nat(), (calls, drawn, seed) => {
      const draw = { ...drawn, operation: 'IssueTokens' as const };
      const framesOf = (jobs: Job[]) => play(jobs, { seed, sleeps }).plays.map(({ frames }) => times(frames));
      const together = framesOf([...calls, draw]);
      expect(together.slice(0, -1)).toEqual(framesOf(calls));
      expect(together.at(-1)).toEqual(framesOf([draw])[0]);
      expect(Math.min(...gapsOf(together.at(-1)!))).toBeGreaterThanOrEqual((DRAW_GAP_TICKS / 2) * SHAPE.tickMs);
    }),
    { numRuns: 40 },
  );
});

it('a draw never leaves in the heap of cells that follows a stall', () => {
  const pacer = new Pacer({ now: START, shapeAt: () => SHAPE, schedule: seeded(1) });
  const target = { id: bytesOf(16, 1), agent: '', credential: bytesOf(0, 0), request: new Uint8Array(9e6) };
  pacer.add(new ClientCall({ ...target, operation: 'IssueTokens' }));
  const draws = { onTime: 0, stalled: 0 };
  for (let step = 0; step < 400; step++) {
    const stalled = step % 2 === 1;
    const sent = pacer.fire(pacer.nextAt(Infinity)! + (stalled ? 300 : 0));
    const flights = sent.flatMap(({ flight }) => flight ?? []);
    for (const flight of flights)
      flight.deliver({ kind: 'data', received: 0, offset: 0, data: bytesOf(0, 0), end: false, more: false }, START);
    draws[stalled ? 'stalled' : 'onTime'] += flights.length;
  }
  expect(draws.onTime).toBeGreaterThan(5);
  // Only one that happens to be due in the stall's last 5 ms.
  expect(draws.stalled).toBeLessThanOrEqual(2);
});

it('a draw keeps most of its speed on a machine that is late for two cells in three', () => {
  const pacer = new Pacer({ now: START, shapeAt: () => SHAPE, schedule: seeded(1), rate: 0.01 });
  const [late, forTicks] = [seeded(2), 400 * DRAW_GAP_TICKS];
  let cells = 0;
  for (let now = START; now < START + forTicks * SHAPE.tickMs; now = pacer.nextAt(Infinity)!) {
    cells += pacer.fire(now + (late() < 2 / 3 ? 20 : 0)).length;
  }
  expect(cells - 0.01 * forTicks).toSatisfy((draws: number) => draws > 280 && draws < 400);
});

it('a draw that misses the time after a retirement is still quick, and the stream then thins again', () => {
  const drawsOnly = (now: number) => now < START + 5000;
  const took = (at: number) =>
    play([{ at, up: 8000, down: 8000, operation: 'IssueTokens' }], { drawsOnly, forMs: 200_000 }).plays[0]!.tookMs;
  expect(took(5000)).toBeLessThan(12_000);
  expect(took(80_000)).toBeGreaterThan(30_000);
});

it('a call that takes its token after it woke the lane still leaves in the first cell', () => {
  const pacer = new Pacer({ now: START, shapeAt: () => SHAPE, schedule: seeded(1), sleeps: true });
  pacer.wake(START);
  expect(pacer.fire(START)).toEqual([]);
  expect(play([{ at: 30, up: 400, down: 400 }], { sleeps: true, forMs: 1000 }).plays[0]!.tookMs).toBeLessThan(80 + 15);
});

it('a small call takes one cell, and the closing of the call before never goes ahead of it', () => {
  for (let seed = 1; seed <= 20; seed++) {
    const small = { up: 400, down: 400 };
    const at = play([small], { seed, forMs: 2000 }).plays[0]!.tookMs + 1;
    const { plays } = play([small, { ...small, at }], { seed, forMs: 2000 });
    const { frames, tookMs } = plays[1]!;
    expect(plays[0]!.frames.filter((frame) => frame.at >= START + at && frame.at < frames[0]!.at)).toEqual([]);
    expect(START + at + tookMs).toBeCloseTo(frames[0]!.at + 80, 1);
  }
});

it('an urgent draw uses the cells that no call wants, and only those', () => {
  const draw = { up: 5000, operation: 'IssueTokens', urgent: true } as const;
  expect(play([draw]).plays[0]!.tookMs).toBeLessThan(12 * SHAPE.tickMs);
  expect(times(play([SILENT, draw]).plays[0]!.frames)).toEqual(times(play([SILENT]).plays[0]!.frames));
});

it('a draw after a retirement has the lane, and shows no open call even if the gateway drags it out', () => {
  const drawsOnly = (now: number) => now > START + 5000 && now < START + 20_000;
  const draw = { at: 6000, up: 5000, operation: 'IssueTokens' } as const;
  expect(play([SILENT, draw], { drawsOnly }).plays[1]!.tookMs).toBeLessThan(12 * SHAPE.tickMs);
  const dragged = (calls: Job[]) =>
    play([{ ...draw, agentMs: 40_000 }, ...calls], { drawsOnly }).plays.map(({ frames }) => times(frames));
  const [drawn, called] = dragged([SILENT]);
  expect(drawn).toEqual(dragged([])[0]);
  expect(called).toEqual(times(play([SILENT], { drawsOnly }).plays[0]!.frames));
});

it('calls that are held back wait, and the cells go on as before', () => {
  const held = play([{}], { mayCall: (now) => now > START + 30_000 });
  expect(held.plays[0]!.tookMs).toSatisfy((ms: number) => ms > 30_000 && ms < 31_000);
  expect(held.cells).toEqual(play([]).cells);
});

it.each([
  ['a 1 MB upload', [{ up: 1_000_000 }], 5000],
  ['a 1 MB upload that has just begun', [{ up: 1_000_000 }], 0],
  ['a 1 MB download', [{ down: 1_000_000 }], 5000],
  ['an upload and ten silent streams', [{ up: 1_000_000 }, ...new Array(10).fill(SILENT)], 20_000],
  ['50 silent streams', new Array(50).fill(SILENT), 15_000],
  ['150 silent streams', new Array(150).fill(SILENT), 40_000],
])('a small call beside %s takes at most three times as long as alone', (_, others, at) => {
  for (const small of [{ down: 10_000 }, { up: 5000, down: 5000 }, { up: 5000, down: 5000, agentMs: 4000 }]) {
    for (let seed = 1; seed <= 5; seed++) {
      const took = (jobs: Job[]) => play([{ ...small, at }, ...jobs], { seed, forMs: at + 30_000 }).plays[0]!.tookMs;
      expect(took(others)).toBeLessThan(3 * took([]));
    }
  }
});

it('an upload goes on beside a crowd, and no silent stream goes unheard for as long as a gateway keeps it', () => {
  const { plays } = play([{ up: 9_000_000 }, ...new Array(255).fill(SILENT)], { forMs: 600_000 });
  expect(plays[0]!.frames.length).toBeGreaterThan((0.35 * 600_000) / SHAPE.tickMs);
  for (const { frames } of plays) {
    expect(Math.max(...gapsOf([...times(frames), START + 600_000]))).toBeLessThan(100_000);
  }
});
