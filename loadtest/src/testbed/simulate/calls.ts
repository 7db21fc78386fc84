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
import type { Call } from '../model.ts';
import { codingBytes, compressedBytes, OVERHEAD } from './overheads.ts';
import type { World } from './world.ts';

interface ServedCall {
  readonly buffers: GatewayCall;
  /** Told when there may be more to fetch. */
  readonly watchers: Set<() => void>;
}

const nameOf = (callId: Uint8Array): string => Buffer.from(callId).toString('hex');

/** What stands behind the cell engine: a production `GatewayCall` for each call, with a script for its agent. */
export class ScriptedCalls {
  readonly #world: World;
  readonly #scripts = new Map<string, Call>();
  readonly #calls = new Map<string, ServedCall>();

  constructor(world: World) {
    this.#world = world;
  }

  /** Says what the agent is to do when the call with this id arrives. */
  expect(callId: Uint8Array, script: Call): void {
    this.#scripts.set(nameOf(callId), script);
  }

  /** Answers at the engine's deadline, or if `early`, as soon as there is something to fetch. */
  ask({ frame: bytes, cell, until }: CellFrame, answer: Answer, early = false): void {
    const frame = decodeFrame(bytes);
    if (!frame) return;
    const capacity = cellCapacity('down', cell.down);
    const served = this.#receive(frame);
    if (!served?.buffers.acceptPoll(frame.poll)) {
      answer(encodeReplyFrame(served?.buffers.status() ?? { kind: 'retry' }, capacity));
      return;
    }
    const { buffers, watchers } = served;
    const reply = (): void => {
      cancel();
      watchers.delete(hurry);
      answer(encodeReplyFrame(buffers.fetch(capacity, frame.gap?.offset, frame.gap?.length), capacity));
    };
    const hurry = (): void => {
      if (!buffers.requestComplete || buffers.canFetch(1, frame.gap?.offset)) reply();
    };
    const cancel = this.#world.clock.at(until, reply);
    if (!early) return;
    watchers.add(hurry);
    hurry();
  }

  /** Answers a run with bursts of frames, each burst padded to `chunks`. */
  run(frames: readonly Frame[], burst: (frames: ReplyFrame[], chunks: number, last: boolean) => void): void {
    const [first] = frames;
    const served = frames.map((frame) => this.#receive(frame)).at(-1);
    if (!served || !first?.gap) {
      burst([served?.buffers.status() ?? { kind: 'retry' }], 1, true);
      return;
    }
    // A run asks only for bytes that wait.
    const until = first.gap.offset + first.gap.length;
    for (let { offset } = first.gap, ended = false; !ended; ) {
      const fetched: ReplyFrame[] = [];
      while (!ended && fetched.length < RUN_BURST.down) {
        const frame = served.buffers.fetch(RUN_CAPACITY, offset);
        fetched.push(frame);
        if (frame.kind === 'data') offset += frame.data.length;
        ended = frame.kind !== 'data' || frame.end || frame.data.length === 0 || offset >= until;
      }
      burst(fetched, paddedBurst(fetched.length), ended);
    }
  }

  #receive(frame: Frame): ServedCall | undefined {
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
      let first = true;
      this.#world.serve(this.#scripts.get(name) as Call, (reply, last) => {
        const head = first ? OVERHEAD.innerHead.down + codingBytes(reply) : 0;
        served.buffers.write(new Uint8Array(head + OVERHEAD.innerChunk + compressedBytes(reply)));
        first = false;
        if (last) served.buffers.end();
        notify();
      });
    }
    notify();
    return served;
  }
}
