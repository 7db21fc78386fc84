import { range } from '../numbers.ts';
import type { GatewayLog, LoggedCall } from '../observe/gateway.ts';
import type { Random } from '../random.ts';
import { half, type Script } from './watch.ts';

const JITTER_MS = 5;
/** The share of slots in which a client draws, and the share once it has made a burst. */
const DRAWING = { usual: 0.08, afterBurst: 0.2 };

/**
 * The control for the gateway's observers: what it would see of clients with all three faults. Their slots are tied to
 * their clocks, a draw takes slots from the open call, and spending brings on more draws.
 */
export function leakyCrowd(size: number, tickMs: number, script: Script, random: Random): GatewayLog {
  const roundMs = script.callMs + script.pauseMs;
  const burst = { at: script.calls * roundMs, clients: half(size, random) };
  const calls: LoggedCall[] = [];
  const draws = range(size).map((client) => {
    const drawn: number[] = [];
    const polls: number[] = [];
    for (let slot = random() * tickMs; slot < burst.at + script.watchMs; slot += tickMs) {
      const at = slot + random() * tickMs + random() * JITTER_MS;
      const share = at > burst.at && burst.clients.includes(client) ? DRAWING.afterBurst : DRAWING.usual;
      (random() < share ? drawn : polls).push(at);
    }
    for (let round = 0; round < script.calls; round++) {
      const start = round * roundMs + random() * script.pauseMs;
      const frames = polls.filter((at) => at >= start && at < start + script.callMs).sort((a, b) => a - b);
      calls.push({ client, frames });
    }
    return drawn;
  });
  return { tickMs, calls, draws, burst };
}
