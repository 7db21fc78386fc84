import {
  answersTo,
  awaitedBy,
  type Call,
  type Message,
  type Network,
  type SeenCall,
  type TraceEvent,
  type Workflow,
} from '../model.ts';
import type { Random } from '../random.ts';
import { VirtualClock } from './clock.ts';
import { DISPATCH_MS } from './overheads.ts';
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

  /** Makes each of the workflow's calls through `send`, when those that it waits for have ended. */
  work({ calls }: Workflow, send: (call: Call, onEnd: () => void) => void, onEnd?: () => void): void {
    const waits = calls.map((call, index) => ({ call, index, awaited: new Set(awaitedBy(call, index)) }));
    const followers = calls.map((): typeof waits => []);
    for (const wait of waits) for (const earlier of wait.awaited) followers[earlier]?.push(wait);
    let unfinished = calls.length;
    const step = (next: typeof waits, ended = -1): void => {
      this.workEnd = this.clock.now();
      if (unfinished === 0) onEnd?.();
      for (const { call, index, awaited } of next) {
        awaited.delete(ended);
        if (awaited.size > 0) continue;
        const end = (): void => {
          unfinished--;
          step(followers[index] ?? [], index);
        };
        this.clock.after(call.afterMs, () => send(call, end));
      }
    };
    this.workStart = this.clock.now();
    step(waits);
  }

  /** The agent's part: `write` gets each reply when it is due. */
  serve(call: Call, write: (reply: Message, last: boolean) => void, marks: string[] = []): void {
    const { peer, capability, size } = call;
    const answers = answersTo(call);
    const at = this.clock.now() + DISPATCH_MS;
    let endAt = at;
    for (const [index, reply] of answers.entries()) {
      endAt += reply.afterMs;
      this.clock.at(endAt, () => write(reply, index === answers.length - 1));
    }
    this.calls.push({ marks, at, endAt, peer, size, ...(capability && { capability }) });
  }

  /** Notes a message as the relay reads it. */
  atRelay(exchange: number, direction: TraceEvent['direction'], size: number): void {
    this.relay.push({ at: this.clock.now(), connection: exchange, direction, size });
  }
}
