import { answersTo, type Call, type Network, type SeenCall, type TraceEvent, type Workflow } from '../model.ts';
import type { Random } from '../random.ts';
import { VirtualClock } from './clock.ts';
import { DISPATCH_MS, OVERHEAD } from './overheads.ts';
import { Wire } from './wire.ts';

/** One client, its path and its agents, in virtual time. */
export class World {
  readonly clock: VirtualClock;
  readonly wire: Wire;
  readonly random: Random;
  readonly relay: TraceEvent[] = [];
  readonly calls: SeenCall[] = [];
  workStart = 0;
  workEnd = 0;

  constructor(start: number, network: Network, random: Random) {
    this.clock = new VirtualClock(start);
    this.wire = new Wire(this.clock, network, random);
    this.random = random;
  }

  /** Makes the workflow's calls one after another through `send`. */
  work({ calls }: Workflow, send: (call: Call, onEnd: () => void) => void, onEnd?: () => void): void {
    const step = (index: number): void => {
      const call = calls[index];
      this.workEnd = this.clock.now();
      if (call) this.clock.after(call.afterMs, () => send(call, () => step(index + 1)));
      else onEnd?.();
    };
    this.workStart = this.clock.now();
    step(0);
  }

  /** The agent's part: `write` gets the size of each reply in its envelope, when it is due. */
  serve(call: Call, write: (size: number, last: boolean) => void, marks: string[] = []): void {
    const { peer, capability, size } = call;
    const answers = answersTo(call);
    const envelope = answers.length > 1 ? OVERHEAD.envelope.event : OVERHEAD.envelope.reply;
    const at = this.clock.now() + DISPATCH_MS;
    let endAt = at;
    for (const [index, reply] of answers.entries()) {
      endAt += reply.afterMs;
      this.clock.at(endAt, () => write(reply.size + envelope, index === answers.length - 1));
    }
    this.calls.push({ marks, at, endAt, peer, size, ...(capability && { capability }) });
  }

  /** Notes a message as the relay reads it. */
  atRelay(exchange: number, direction: TraceEvent['direction'], size: number): void {
    this.relay.push({ at: this.clock.now(), connection: exchange, direction, size });
  }
}
