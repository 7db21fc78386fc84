import {
  ClientCall,
  decodeCell,
  decodeFrame,
  decodeReplyFrame,
  encodeCell,
  encodeFrame,
  encodeReplyFrame,
  GatewayCall,
} from '@tacet/shared/call';
import { ClientKey, GatewayKey, generateSecretKey } from '@tacet/shared/ohttp';
import { Pacer } from '@tacet/shared/pacing';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { bytesOf, SHAPE, START, seeded } from '../../shared/test/support/world.ts';
import { type AskCalls, CellEngine, emptyStats, FrameReceiver, FrameSender } from '../src/front/edge/index.ts';
import { Repeats } from '../src/front/edge/repeats.ts';

const key = new GatewayKey(1, generateSecretKey());
const clientKey = new ClientKey(key.config);
const seal = (frame: Uint8Array) => clientKey.seal(encodeCell('up', frame, SHAPE.up - clientKey.requestOverhead));

function virtualClock() {
  let now = START;
  const agenda: { at: number; action?: () => void }[] = [];
  return {
    now: () => now,
    at(time: number, action: () => void) {
      const entry: (typeof agenda)[number] = { at: Math.max(time, now), action };
      agenda.splice(agenda.findLastIndex(({ at }) => at <= entry.at) + 1, 0, entry);
      return () => void delete entry.action;
    },
    run() {
      for (let next = agenda.shift(); next; next = agenda.shift()) {
        now = next.at;
        next.action?.();
      }
    },
  };
}

/** The real engine and crossing. `note` hears everything that the edge does. */
function edgeOn(clock: ReturnType<typeof virtualClock>, seed: number, ask: AskCalls, note = (_: string) => {}) {
  const cross = (way: string, to: () => { hear(batch: Uint8Array): void }) => (batch: Uint8Array) => {
    note(`${way} ${batch.length}`);
    to().hear(batch);
  };
  const sender: FrameSender = new FrameSender(
    cross('to the core', () => receiver),
    (action) => clock.at(clock.now(), action),
  );
  const receiver = new FrameReceiver(
    clock,
    ask,
    cross('from the core', () => sender),
  );
  return new CellEngine({
    clock,
    random: seeded(seed),
    minProfile: 'interactive',
    stats: emptyStats(),
    keyOf: () => ({ key, cell: SHAPE }),
    sheds: () => false,
    askHeld: (frame, answer) => sender.ask(frame, answer),
  });
}

const workloads = fc.array(
  fc.record({
    at: fc.nat(1500),
    operation: fc.constantFrom('SendMessage' as const, 'IssueTokens' as const),
    urgent: fc.boolean(),
    up: fc.integer({ min: 1, max: 4000 }),
    down: fc.nat(6000),
    agentMs: fc.nat(600),
    // Often longer than a reply is held.
    coreMs: fc.nat(45),
    refused: fc.boolean(),
  }),
  { minLength: 1, maxLength: 4 },
);
type Workload = typeof workloads extends fc.Arbitrary<infer T> ? T : never;

/** Plays one epoch through a relay that drops, delays and repeats, and gives all that can be timed outside the calls. */
function play(workload: Workload, seed: number, sleeps: boolean) {
  const clock = virtualClock();
  const trace: string[] = [];
  const note = (event: string) => void trace.push(`${clock.now()} ${event}`);
  const after = (ms: number, action: () => void) => clock.at(clock.now() + ms, action);
  const served = new Map<number, GatewayCall>();
  const ask: AskCalls = (bytes, capacity, _, answer) => {
    const frame = decodeFrame(bytes)!;
    const job = workload[frame.callId[0]!]!;
    if (job.refused) return answer(encodeReplyFrame({ kind: 'error', offset: 0, code: 'TOO_LARGE', message: '' }));
    const call = served.get(frame.callId[0]!) ?? new GatewayCall(job.up);
    served.set(frame.callId[0]!, call);
    call.receive(frame);
    if (call.takeRequest()) {
      after(job.agentMs, () => {
        call.write(bytesOf(job.down, 1));
        call.end();
      });
    }
    after(job.coreMs, () => answer(encodeReplyFrame(call.fetch(capacity, frame.gap?.offset, frame.gap?.length))));
  };
  const engine = edgeOn(clock, seed, ask, note);
  const pacer = new Pacer({
    now: START,
    shapeAt: () => SHAPE,
    schedule: seeded(seed + 1),
    epochMs: 4000,
    sleeps,
  });
  pacer.wake(START);
  pacer.close(START);
  const calls = workload.map(({ at, operation, urgent, up }, index) => {
    const target = { id: new Uint8Array(16).fill(index), agent: '', credential: bytesOf(0, 0) };
    const call = new ClientCall({ ...target, operation, urgent, request: bytesOf(up, 1) });
    after(at, () => pacer.add(call));
    return call;
  });
  const relay = seeded(seed + 2);
  const fire = () => {
    for (const { flight } of pacer.fire(clock.now())) {
      const cell = seal(encodeFrame(flight?.frames[0]));
      note(`up ${cell.bytes.length}`);
      const [dropped, repeated] = [relay() < 0.1, relay() < 0.2];
      if (repeated) after(200 * relay(), () => engine.serve(cell.bytes, ({ body }) => note(`again ${body.length}`)));
      if (dropped) continue;
      after(60 * relay(), () =>
        engine.serve(cell.bytes, ({ status, body }) => {
          note(`down ${status} ${body.length}`);
          const reply = decodeReplyFrame(decodeCell('down', cell.open(body)));
          if (reply) flight?.deliver(reply, clock.now());
          flight?.end(clock.now());
        }),
      );
    }
    const next = pacer.nextAt(clock.now());
    if (next) clock.at(next, fire);
  };
  clock.at(pacer.nextAt(START)!, fire);
  clock.run();
  return { trace, finished: calls.filter((call) => call.outcome && !call.outcome.error).length };
}

it('no instant, size or status on the link, and no work at the edge, depends on the workload', () => {
  let finished = 0;
  fc.assert(
    fc.property(workloads, fc.nat(), fc.boolean(), (workload, seed, sleeps) => {
      const busy = play(workload, seed, sleeps);
      finished += busy.finished;
      expect(busy.trace).toEqual(play([], seed, sleeps).trace);
    }),
    { numRuns: 40 },
  );
  expect(finished).toBeGreaterThan(3);
});

it('a relay cannot make the gateway forget a cell with one of its own whose key begins alike', () => {
  const repeats = new Repeats(() => 0.3719);
  const recorded = Uint8Array.from({ length: 32 }, (_, index) => index * 7);
  expect(repeats.isRepeat(recorded)).toBe(false);
  for (const alike of [4, 6, 7]) repeats.isRepeat(recorded.slice().fill(200 + alike, alike));
  expect(repeats.isRepeat(recorded)).toBe(true);
});

it('a cell that is repeated 200 times is answered every time, and reaches the calls once', () => {
  const clock = virtualClock();
  let asked = 0;
  const engine = edgeOn(clock, 1, () => void asked++);
  const cell = seal(bytesOf(40, 1).fill(0, 0, 1));
  const replies: string[] = [];
  for (let copy = 0; copy < 200; copy++) {
    engine.serve(cell.bytes, ({ status, body }) => replies.push(`${status} ${body.length}`));
  }
  clock.run();
  expect(replies).toEqual(new Array(200).fill(`200 ${SHAPE.down}`));
  expect(asked).toBe(1);
});
