import { type Frame, GatewayCall, paddedBurst, type ReplyFrame, RUN_BURST, RUN_CAPACITY } from '@tacet/shared/call';
import type { CellShape } from '@tacet/shared/directory';
import { capacityOf, drawAheadMs, nextBeat, replyDelay } from '@tacet/shared/pacing';
import type { Call } from '../model.ts';
import { OVERHEAD } from './overheads.ts';
import type { World } from './world.ts';

interface Served {
  readonly core: GatewayCall;
  /** Told when there may be more to draw. */
  readonly watchers: Set<() => void>;
}

/** The production `GatewayCall`, with virtual time in place of sockets, keys and a store. */
export class SimulatedGateway {
  readonly #world: World;
  readonly #shape: CellShape;
  readonly #earlyReplies: boolean;
  readonly #scripts = new Map<Uint8Array, Call>();
  readonly #calls = new Map<Uint8Array, Served>();

  /** With `earlyReplies` it leaks on purpose: a reply that has data does not wait for its deadline. */
  constructor(world: World, shape: CellShape, earlyReplies: boolean) {
    this.#world = world;
    this.#shape = shape;
    this.#earlyReplies = earlyReplies;
  }

  /** Says what the agent is to do when the call with this id arrives. */
  expect(callId: Uint8Array, script: Call): void {
    this.#scripts.set(callId, script);
  }

  cell(frame: Frame | undefined, reply: (frame: ReplyFrame | undefined) => void): void {
    const { clock, random } = this.#world;
    const releaseAt = clock.now + replyDelay(this.#shape.tickMs, random);
    const served = frame && this.#receive(frame);
    const draws = frame !== undefined && served?.core.claimPoll(frame.poll) === true;
    let answered = false;
    const answer = (at: number): void => {
      if (answered) return;
      answered = true;
      served?.watchers.delete(hurry);
      const drawn = draws
        ? served.core.draw(capacityOf(this.#shape).down, frame.gap?.offset, frame.gap?.length)
        : frame && (served?.core.status() ?? { kind: 'retry' as const });
      clock.at(at, () => reply(drawn));
    };
    const hurry = (): void => {
      if (!draws || served.core.canDraw(1, frame.gap?.offset)) answer(nextBeat(clock.now));
    };
    clock.at(releaseAt - drawAheadMs(this.#shape.tickMs), () => answer(releaseAt));
    if (frame?.prompt || (this.#earlyReplies && draws)) {
      served?.watchers.add(hurry);
      hurry();
    }
  }

  /** Answers a run with bursts of frames, each burst padded to `chunks`. */
  run(frames: readonly Frame[], burst: (frames: ReplyFrame[], chunks: number, last: boolean) => void): void {
    const { clock } = this.#world;
    const served = frames.map((frame) => this.#receive(frame)).at(-1);
    if (!served?.core.requestComplete) {
      burst([served?.core.status() ?? { kind: 'retry' }], 1, true);
      return;
    }
    let offset = frames[0]?.gap?.offset ?? 0;
    let ended = false;
    const flush = (): void => {
      const drawn: ReplyFrame[] = [];
      while (!ended && drawn.length < RUN_BURST.down && served.core.canDraw(1, offset)) {
        const frame = served.core.draw(RUN_CAPACITY, offset);
        drawn.push(frame);
        if (frame.kind === 'data') offset += frame.data.length;
        ended = frame.kind !== 'data' || frame.end;
      }
      if (drawn.length === 0) return;
      burst(drawn, paddedBurst(drawn.length), ended);
      clock.at(nextBeat(clock.now + 1), flush);
    };
    served.watchers.add(() => clock.at(nextBeat(clock.now), flush));
    flush();
  }

  #receive(frame: Frame): Served | undefined {
    const { callId, opening } = frame;
    if (opening && !this.#calls.has(callId)) {
      this.#calls.set(callId, { core: new GatewayCall(opening.length), watchers: new Set() });
    }
    const served = this.#calls.get(callId);
    if (!served) return undefined;
    const notify = (): void => {
      for (const watcher of served.watchers) watcher();
    };
    served.core.receive(frame);
    if (served.core.takeRequest()) {
      let head: number = OVERHEAD.innerHead.down;
      this.#world.serve(this.#scripts.get(callId) as Call, (size, last) => {
        served.core.write(new Uint8Array(head + size));
        head = 0;
        if (last) served.core.end();
        notify();
      });
    }
    notify();
    return served;
  }
}
