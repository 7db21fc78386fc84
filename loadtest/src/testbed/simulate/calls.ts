import type { Answer, CellFrame } from '@tacet/gateway/edge';
import {
  cellCapacity,
  decodeFrame,
  encodeReplyFrame,
  type Frame,
  GatewayCall,
  paddedBurst,
  type ReplyFrame,
  RUN_BURST,
  RUN_CAPACITY,
} from '@tacet/shared/call';
import { nextBeat } from '@tacet/shared/pacing';
import type { Call } from '../model.ts';
import { OVERHEAD } from './overheads.ts';
import type { World } from './world.ts';

interface Served {
  readonly buffers: GatewayCall;
  /** Told when there may be more to fetch. */
  readonly watchers: Set<() => void>;
}

const nameOf = (callId: Uint8Array): string => Buffer.from(callId).toString('hex');

/** What stands behind the cell engine: a production `GatewayCall` for each call, with a script for its agent. */
export class ScriptedCalls {
  readonly #world: World;
  readonly #scripts = new Map<string, Call>();
  readonly #calls = new Map<string, Served>();

  constructor(world: World) {
    this.#world = world;
  }

  /** Says what the agent is to do when the call with this id arrives. */
  expect(callId: Uint8Array, script: Call): void {
    this.#scripts.set(nameOf(callId), script);
  }

  /** Answers at the engine's deadline. */
  ask({ frame: bytes, cell, until }: CellFrame, answer: Answer): void {
    const frame = decodeFrame(bytes);
    if (!frame) return;
    const capacity = cellCapacity('down', cell.down);
    const served = this.#receive(frame);
    if (!served?.buffers.acceptPoll(frame.poll)) {
      answer(encodeReplyFrame(served?.buffers.status() ?? { kind: 'retry' }, capacity));
      return;
    }
    this.#world.clock.at(until, () =>
      answer(encodeReplyFrame(served.buffers.fetch(capacity, frame.gap?.offset, frame.gap?.length), capacity)),
    );
  }

  /** Answers a run with bursts of frames, each burst padded to `chunks`. */
  run(frames: readonly Frame[], burst: (frames: ReplyFrame[], chunks: number, last: boolean) => void): void {
    const { clock } = this.#world;
    const served = frames.map((frame) => this.#receive(frame)).at(-1);
    if (!served?.buffers.requestComplete) {
      burst([served?.buffers.status() ?? { kind: 'retry' }], 1, true);
      return;
    }
    let offset = frames[0]?.gap?.offset ?? 0;
    let ended = false;
    const flush = (): void => {
      const fetched: ReplyFrame[] = [];
      while (!ended && fetched.length < RUN_BURST.down && served.buffers.canFetch(1, offset)) {
        const frame = served.buffers.fetch(RUN_CAPACITY, offset);
        fetched.push(frame);
        if (frame.kind === 'data') offset += frame.data.length;
        ended = frame.kind !== 'data' || frame.end;
      }
      if (fetched.length === 0) return;
      burst(fetched, paddedBurst(fetched.length), ended);
      clock.at(nextBeat(clock.now() + 1), flush);
    };
    served.watchers.add(() => clock.at(nextBeat(clock.now()), flush));
    flush();
  }

  #receive(frame: Frame): Served | undefined {
    const name = nameOf(frame.callId);
    if (frame.opening && !this.#calls.has(name)) {
      this.#calls.set(name, { buffers: new GatewayCall(frame.opening.length), watchers: new Set() });
    }
    const served = this.#calls.get(name);
    if (!served) return undefined;
    const notify = (): void => {
      for (const watcher of served.watchers) watcher();
    };
    served.buffers.receive(frame);
    if (served.buffers.takeRequest()) {
      let head: number = OVERHEAD.innerHead.down;
      this.#world.serve(this.#scripts.get(name) as Call, (size, last) => {
        served.buffers.write(new Uint8Array(head + size));
        head = 0;
        if (last) served.buffers.end();
        notify();
      });
    }
    notify();
    return served;
  }
}
